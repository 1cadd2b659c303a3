"""One replay, from its job to its result and files."""

from collections.abc import Callable
from contextlib import ExitStack
from importlib.util import find_spec

from agent.errors import InputError
from agent.replay import outputs
from agent.replay.job import Job
from agent.replay.logs.options import Notes
from agent.replay.player import Player
from agent.replay.prepare import Prepared, prepare
from agent.replay.result import ReplayResult
from agent.replay.scorecard import Scorecard
from agent.replay.timeline import Timeline


def replay(
    job: Job, notes: Notes | None = None, on_progress: Callable[[float], None] | None = None
) -> ReplayResult:
    """Raises `InputError` for bad input, and then has written nothing."""
    notes = notes or Notes()
    outputs.require_distinct_files(job)
    if job.report and not find_spec("matplotlib"):
        raise InputError("--report needs matplotlib: pip install 'ihomer-edge[report]'")
    with ExitStack() as cleanup:
        predictions, events, report, saved_model = (
            path and cleanup.enter_context(outputs.writing(path))
            for path in (job.predictions, job.events, job.report, job.save_model)
        )
        prepared = prepare(job, notes, cleanup)
        monitor, settings = prepared.monitor, prepared.monitor.settings
        player = Player(monitor, prepared.orders, notes)
        card, timeline = Scorecard(settings, job.label_delay, prepared.late_labels), Timeline(settings)
        if predictions:
            predictions.write(outputs.predictions_header(settings.labels))
        for frames, outcome in player.play(prepared.stream):
            scored = card.update(frames, outcome)
            if predictions:
                predictions.write(outputs.predictions_rows(outcome))
            if events:
                events.write(outputs.event_lines(outcome))
            if report:
                timeline.update(scored)
            if on_progress:
                on_progress(prepared.stream.progress)
        if not card.frames:
            raise InputError(f"{prepared.layout.logs[0].name} has no rows of data")

        result = _result(prepared, player, card, notes)
        if saved_model and monitor.model:
            saved_model.write(monitor.model.to_bytes())
        if report:
            from agent.replay.report import page  # matplotlib takes half a second to import

            report.write(page([log.name for log in prepared.layout.logs], result, timeline).encode())
        return result


def _result(prepared: Prepared, player: Player, card: Scorecard, notes: Notes) -> ReplayResult:
    monitor, first_log = prepared.monitor, prepared.layout.logs[0]
    state = monitor.state()
    notes.finish()
    if steps_back := monitor.counters["clock_steps_back"]:
        notes.say(f"time steps back in {steps_back:,} of the rows; they were replayed in the order given")
    for problem in monitor.problems.values():
        notes.say(f"at the end, {problem}")
    if card.model.rows and card.baselines["always"].summary()["hamming_loss"] == 0:
        notes.say("no label is ever false, so the scores say nothing; an empty cell is unknown, not 0")
    if state.progress < 1:
        notes.say(
            f"the baseline was {state.progress:.0%} learnt at the end, and `abnormal` is silent until it is "
            "complete; --baseline-rows sets a shorter one"
        )
    return ReplayResult(
        frames=card.frames,
        scored_frames=card.model.rows,
        bad_rows=prepared.stream.bad_rows,
        start=card.first_ts,
        end=card.last_ts,
        time_columns=[first_log.table.names[index] for index in first_log.time],
        channels=monitor.settings.inputs,
        context=state.context,
        context_given=monitor.settings.context is not None,
        counters=state.counters,
        labels=monitor.settings.labels,
        scores=card.model.summary(),
        per_label=card.model.per_label(),
        baselines={name: scores.summary() for name, scores in card.baselines.items()},
        events=card.events.finish(),
        work_orders=player.late_labels,
        alarm_count=card.alarm_count,
        alarms=card.alarms,
        drift_count=card.drift_count,
        drift_alarms=card.drifts,
        baseline_progress=state.progress,
        model_bytes=monitor.model.nbytes if monitor.model else 0,
        model=monitor.model.describe() if monitor.model else None,
        notes=notes.kept,
    )
