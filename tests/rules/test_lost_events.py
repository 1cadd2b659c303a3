"""Every alarm transition arrives, in order for its alarm, and each `raised` gets its `cleared`."""

import json
import random
import shutil
import sqlite3
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from agent.diagnostics import Diagnostics
from agent.monitor.alarms.lifecycle import Alarm
from agent.store.folder import StateFolder
from agent.store.outbox import FILE, Outbox, OutboxMessage
from tests.support.kills import Excursions, transitions
from tests.support.proxy import CUT, LOSE, PASS, PASS_AND_CUT, PUBACK, REFUSE, Proxy
from tests.support.pump import Pump
from tests.support.site import LIMITED, Site, patched
from tests.support.waiting import wait_until

ALARMS = [("pump", "limit:temp"), ("pump", "abnormal"), ("fan", "abnormal")]
MOVES = {
    "flip": lambda alarm: alarm.clear(0) if alarm.raised else alarm.rise(0, []),
    "escalate": lambda alarm: alarm.escalate([]) if alarm.raised else None,
    "acknowledge": Alarm.acknowledge,
    "shelve": lambda alarm: alarm.shelve(0, 1),
    "unshelve": Alarm.unshelve,
}
LOCKS = ["BEGIN; SELECT * FROM kept", "BEGIN IMMEDIATE", "PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE"]


class OutboxMachine(RuleBasedStateMachine):
    """The outbox between alarms and a broker, as it fills, is locked and is restarted."""

    def __init__(self):
        super().__init__()
        self.diagnostics = Diagnostics()
        self.folder = StateFolder(Path(tempfile.mkdtemp()), self.diagnostics)
        self.alarms = {key: Alarm(key[1], "limit") for key in ALARMS}
        self.posted, self.heard = defaultdict(list), defaultdict(dict)
        self.other, self.delivered, self.values = None, [], {}
        self.outbox = Outbox(self.folder, self.diagnostics)

    @initialize(max_bytes=st.sampled_from([0, 1500, 2**20]))
    def cap(self, max_bytes):
        self.outbox.max_bytes = max_bytes

    @rule(
        key=st.sampled_from(ALARMS),
        moves=st.lists(st.sampled_from(["flip"] * 5 + [*MOVES]), min_size=3, max_size=25),
    )
    def change(self, key, moves):
        alarm, messages = self.alarms[key], []
        for move in moves:
            if change := MOVES[move](alarm):
                event = {"alarm": alarm.name, "change": change, "active": alarm.active}
                event |= {"state": alarm.status(None).state, "id": len(self.posted[key])}
                self.posted[key].append(event)
                importance = 3 if move in ("flip", "escalate") else 2
                messages.append(OutboxMessage(importance, key[0], json.dumps(event).encode()))
        self.values[key[0]] = repr(alarm).encode()
        self.write(messages, self.values)
        assert self.outbox.is_stored

    @rule(
        count=st.integers(1, 16), paused=st.sets(st.sampled_from(ALARMS), max_size=1), answered=st.booleans()
    )
    def send(self, count, paused, answered):
        self.write()
        for run in self.outbox.take(paused):
            for message in run[:count]:
                self.hear(message.queue, json.loads(message.payload))
                self.delivered += [message.seq] * answered

    @rule(lock=st.sampled_from([None, None, *LOCKS]))
    def restart(self, lock):
        max_bytes, self.delivered = self.outbox.max_bytes, []
        self.outbox.close()
        self.unlock()
        self.lock(lock)
        self.outbox = Outbox(self.folder, self.diagnostics)
        self.outbox.max_bytes = max_bytes
        assert self.outbox.values.items() >= self.values.items()

    @precondition(lambda self: not self.other)
    @rule(lock=st.sampled_from(LOCKS[:2]))
    def lock(self, lock):
        if lock:
            self.other = sqlite3.connect(self.folder.path / FILE)
            self.other.executescript(lock)

    @precondition(lambda self: self.other)
    @rule()
    def unlock(self):
        if self.other:
            self.other.close()
        self.other = None

    def write(self, messages=(), values=()):
        self.outbox.write(messages, dict(values), self.delivered)
        self.delivered = []

    def hear(self, key, event):
        heard = self.heard[key]
        if event["id"] in heard:
            return
        last = heard[max(heard)] if heard else {"id": -1, "active": False, "state": "normal"}
        assert event["id"] > last["id"]
        if event["change"] in ("raised", "cleared", "escalated"):
            assert last["active"] == (event["change"] != "raised") and last["state"] != "shelved"
        if last.get("change") == "raised":
            skipped = [each["change"] for each in self.posted[key][last["id"] + 1 : event["id"]]]
            assert "cleared" not in skipped
        heard[event["id"]] = event

    def teardown(self):
        try:
            while len(self.outbox):
                self.send(16, set(), answered=True)
            for key, posted in self.posted.items():
                heard = list(self.heard[key].values())
                assert [each["active"] for each in heard[-1:]] == [each["active"] for each in posted[-1:]]
                assert heard == posted or self.diagnostics.counters["outbox_dropped"]
        finally:
            self.unlock()
            self.outbox.close()
            self.folder.close()
            shutil.rmtree(self.folder.path)


def test_the_outbox_keeps_every_alarm_in_turn():
    quick = settings(
        max_examples=30, stateful_step_count=30, derandomize=True, deadline=None, phases=[Phase.generate]
    )
    with patch("agent.store.outbox.RETRY_AFTER", 0):
        run_state_machine_as_test(OutboxMachine, settings=quick)


QUICK_RETRIES = """
import agent.link.backoff as backoff, agent.link.link as link
backoff.FIRST, backoff.LONGEST, link.RETRY_AFTER = 0.01, 0.1, (0.01, 0.05)
"""


class Walk:
    """An agent with two assets, and the mishaps that may befall it."""

    def __init__(self, site, proxy, seed):
        self.site, self.proxy, self.chance = site, proxy, random.Random(seed)
        self.assets = {name: Excursions(Pump(seed), self.chance) for name in ("pump1", "pump2")}

    def start(self):
        self.site.agent.start(launcher=patched(QUICK_RETRIES))

    def send(self):
        for name, excursions in self.assets.items():
            frames = excursions.take(self.chance.randint(1, 50))
            self.site.send([frames] if self.chance.random() < 0.3 else frames, name)
        time.sleep(self.chance.uniform(0, 0.15))

    def heal(self):
        self.proxy.rule = lambda packet: PASS
        self.proxy.cut()

    def outage(self):
        self.proxy.rule = lambda packet: CUT
        self.proxy.cut()

    def lose_acknowledgements(self):
        self.proxy.rule = lambda packet: LOSE if packet.kind == PUBACK else PASS

    def break_or_refuse_now_and_then(self):
        chance, verdicts = (
            random.Random(self.chance.random()),
            [PASS] * 5 + [CUT, PASS_AND_CUT, REFUSE, REFUSE],
        )
        self.proxy.rule = lambda packet: chance.choice(verdicts) if packet.topic.endswith("events") else PASS

    def refuse_one_asset(self):
        """The other's events get through meanwhile."""
        verdict = self.chance.choice([REFUSE, CUT])
        self.heal()
        self.proxy.rule = lambda packet: verdict if packet.topic.endswith("pump1/events") else PASS
        self.send()
        self.finish("pump2")

    def kill(self):
        self.site.agent.kill()
        self.start()

    def kill_under_a_lock(self):
        self.site.agent.kill()
        with closing(sqlite3.connect(self.site.agent.state_dir / FILE)) as other:
            other.executescript(self.chance.choice(LOCKS))
            self.start()
            self.send()

    def finish(self, name):
        excursions = self.assets[name]
        self.site.send(excursions.rest(), name)
        wait_until(lambda: self.heard(name)[-1:] == excursions.due[-1:], f"the last event of {name}")

    def heard(self, name):
        return transitions(self.site.heard(f"assets/{name}/events"))


@pytest.mark.mosquitto
@pytest.mark.parametrize(("seed", "outbox_bytes"), [(0, 2**20), (1, 4096)])
def test_the_agent_delivers_every_excursion_in_turn(agent, listener, seed, outbox_bytes):
    with Proxy(agent.broker) as proxy:
        site, agent.broker = Site(agent, listener), proxy
        agent.configure(LIMITED + LIMITED.replace("pump1", "pump2"), top=f"outbox_bytes = {outbox_bytes}")
        site.start(launcher=patched(QUICK_RETRIES))
        walk = Walk(site, proxy, seed)
        mishaps = [walk.heal, walk.outage, walk.lose_acknowledgements, walk.break_or_refuse_now_and_then] * 4
        mishaps += [walk.refuse_one_asset, walk.kill, walk.kill, walk.kill_under_a_lock]
        for mishap in walk.chance.sample(mishaps, len(mishaps)):
            walk.send()
            mishap()
        walk.heal()
        for name, excursions in walk.assets.items():
            walk.finish(name)
            heard = walk.heard(name)
            episodes = list(zip(excursions.due[::2], excursions.due[1::2], strict=True))
            kept = [each for each in episodes if outbox_bytes > 4096 or each[0] in heard]
            assert heard == [event for episode in kept for event in episode]
    assert "Traceback" not in agent.log
