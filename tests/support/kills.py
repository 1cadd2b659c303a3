"""Killing the agent at random moments while frames, alarms, labels and checkpoints are under way."""

import random
import time

from tests.support.pump import Pump
from tests.support.site import LIMITED, once_each
from tests.support.stored import stored_events, stored_labels
from tests.support.waiting import wait_until


def kill_repeatedly(site, kills, seed=0):
    """Every fourth run has the broker frozen, and every fifth dies as it starts."""
    chance, pump, agent = random.Random(seed), Pump(seed), site.agent
    agent.configure(LIMITED, top="checkpoint_every = 0.5")
    site.start().send(labelled := pump.run(200))
    site.counted(200)
    agent.stop()
    stored, labels = set(), set()
    for number in range(1, kills + 1):
        if number % 5 == 0:
            agent.start(wait=False)
            time.sleep(chance.uniform(0.1, 0.6))
        else:
            site.start()
            deadline = time.monotonic() + chance.uniform(0, 1.2)
            while time.monotonic() < deadline:
                time.sleep(chance.uniform(0, 0.05))
                site.send(pump.lesson(1) + pump.overheat(2))
                if chance.random() < 0.15 or not labels:
                    labels.add(name := f"wo-{len(labels)}")
                    order = pump.work_order(name, [chance.choice(labelled)], leak=False)
                    site.listener.publish(agent.topic("assets/pump1/labels"), order)
            if number % 4 == 0:
                site.broker.freeze()
            time.sleep(chance.uniform(0, 0.02))
        assert agent.process.poll() is None, agent.log
        agent.kill()
        site.broker.thaw()
        stored |= {event["id"] for event in stored_events(agent, "limit:temp")}

    site.start().send(pump.run(20) + pump.overheat())
    site.wait("assets/pump1/state", lambda state: state["ts"] == pump.now - pump.interval)
    site.command("rebaseline")  # Its answer leaves the outbox behind every event.
    wait_until(lambda: not stored_events(agent, "limit:temp"), "the outbox to empty")
    agent.stop()
    events = [
        event for event in once_each(site.heard("assets/pump1/events")) if event["alarm"] == "limit:temp"
    ]
    return {
        "kills": kills,
        "events": len(events),
        "events_found_in_the_outbox": len(stored),
        "events_lost": len(stored - {event["id"] for event in events}),
        "events_out_of_turn": sum(event["active"] != (index % 2 == 0) for index, event in enumerate(events)),
        "labels": len(labels),
        "labels_lost": len(labels - stored_labels(agent)),
        "files_damaged": len(list(agent.state_dir.rglob("*.damaged"))),
    }
