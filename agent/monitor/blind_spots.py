"""Says, for a person, what an asset's frames are not being judged for, and why.

The sentences hold no running figures, so that each is news only once.
"""

import math

from agent.monitor.baseline.baseline import Baseline
from agent.monitor.settings import MonitorSettings
from agent.monitor.signals.checks import Signals
from agent.times import CALENDAR_START, iso, seconds

_COOLED_AFTER = 600.0  # Heat soaks through a machine that has just stopped.
_LONGEST_BACKLOG = 2 * 86400.0


def blind_spots(
    settings: MonitorSettings, signals: Signals, baseline: Baseline, abnormal: bool
) -> dict[str, str]:
    """`abnormal` is whether that alarm is raised."""
    regime = signals.regime
    found = _of_clock(signals) | _of_stop(settings, signals)
    if unheard := signals.unheard:
        found["unheard"] = (
            f"no readings of {_listed(unheard)} are coming; unless it is slow, check its name and sensor"
        )
    if signals.frozen and signals.gate.running:
        found["frozen"] = "no reading has changed for a day; the sender may be repeating old ones"
    if baseline.severity(regime) is not None and (waiting := baseline.unjudged(regime)):
        found["no baseline"] = f"abnormal does not watch {_listed(waiting)} yet, for want of a baseline"
    gate = signals.gate
    steady = gate.running and max(gate.starting_for, gate.shifting_for) <= 0
    if abnormal and steady and baseline.severity(regime) is None:
        found["alarm without baseline"] = (
            "abnormal was raised under another band or other settings, so it cannot clear, and no baseline "
            "is learnt for these; dismiss it once the machine is sound, or rebaseline"
        )
    if has_nothing_to_judge(baseline, regime):
        found["nothing to judge"] = "abnormal watches no channel: each is context, a counter or a category"
    return found


def has_nothing_to_judge(baseline: Baseline, regime: int) -> bool:
    return baseline.progress(regime) >= 1 and baseline.severity(regime) is None


def _of_clock(signals: Signals) -> dict[str, str]:
    clock = signals.clock
    # A board that sleeps between frames sends the same millis() each time, and loses nothing by that.
    if clock.stopped and (clock.stamp >= CALENDAR_START or math.isnan(clock.moved_at)):
        return {
            "clock": "the sender's clock has stopped, so frames are timed by their arrival, if they have one"
        }
    if clock.now < clock.latest - _LONGEST_BACKLOG:
        return {
            "clock": f"the sender's clock has gone back from {iso(clock.latest)} to {iso(clock.now)[:7]}, "
            "so work orders will not find these frames"
        }
    return {}


def _of_stop(settings: MonitorSettings, signals: Signals) -> dict[str, str]:
    run, gate = settings.run, signals.gate
    if not run or gate.running:
        return {}
    if gate.in_doubt():
        return {
            "stop": f"{run.channel} has given no reading that can be true since it said that the machine "
            "stood, so a start would go unseen; only high limits are judged"
        }
    above = [
        name
        for name, limit in settings.limits.items()
        if limit.high is not None and signals.last_reading(name) > limit.high
    ]
    if above and not gate.ungated and gate.stopped_for >= max(seconds(run.settle), _COOLED_AFTER):
        return {
            "stop": f"{run.channel} says that the machine stands, so nothing is judged, but {_listed(above)} "
            f"is above its limit; check the sensor of {run.channel}"
        }
    if gate.idle_for >= seconds(run.longest_stop):
        return {
            "stop": f"{run.channel} has said for longer than run.longest_stop that the machine stands, so "
            "nothing is judged; check that sensor, or raise the setting"
        }
    return {}


def _listed(names: list[str]) -> str:
    return ", ".join(names[:5]) + f" and {len(names) - 5} more" * (len(names) > 5)
