"""Killing the agent at random moments while frames, alarms, labels and checkpoints are under way."""

import random
import time

from tests.support.pump import Pump
from tests.support.site import LIMITED, once_each
from tests.support.stored import stored_events, stored_labels
from tests.support.waiting import wait_until

ON_DELAY, OFF_DELAY = 3, 10


class Excursions:
    """Frames that go over the limit for barely long enough, or barely not, and the events that are due."""

    def __init__(self, pump, chance):
        self.pump, self.chance = pump, chance
        self.due = []  # (change, ts)
        self._unsent = []

    def take(self, count):
        """The next frames, which may end in the middle of an excursion."""
        while len(self._unsent) < count:
            hot = self.pump.run(self.chance.randint(ON_DELAY - 1, ON_DELAY + 1), temp=60)
            cool = self.pump.run(self.chance.randint(OFF_DELAY, OFF_DELAY + 2))
            if len(hot) >= ON_DELAY:
                self.due += [("raised", hot[ON_DELAY - 1]["ts"]), ("cleared", cool[OFF_DELAY - 1]["ts"])]
            self._unsent += hot + cool + (self.pump.lesson(1) if self.chance.random() < 0.1 else [])
        frames, self._unsent = self._unsent[:count], self._unsent[count:]
        return frames

    def rest(self):
        return self.take(len(self._unsent))


def transitions(events):
    return [
        (each["change"], each["ts"])
        for each in once_each(events)
        if each["alarm"] == "limit:temp" and each["change"] != "acknowledged"
    ]


def kill_repeatedly(site, kills, seed=0):
    """Every fourth run has the broker frozen, and every fifth dies as it starts. MQTT versions vary."""
    chance, pump, agent = random.Random(seed), Pump(seed), site.agent
    agent.configure(LIMITED, top=(top := "checkpoint_every = 0.5"))
    site.start().send(labelled := pump.run(200))
    site.counted(200)
    agent.stop()
    excursions, stored, labels = Excursions(pump, chance), set(), set()
    for number in range(1, kills + 1):
        agent.configure(LIMITED, top=top, mqtt=f'protocol = "{chance.choice(["5", "3.1.1"])}"')
        if number % 5 == 0:
            agent.start(wait=False)
            time.sleep(chance.uniform(0.1, 0.6))
        else:
            site.start()
            # Most runs are brief; some last until a model is saved.
            deadline = time.monotonic() + chance.uniform(0, 1.2 if number % 3 == 0 else 0.2)
            while time.monotonic() < deadline:
                time.sleep(chance.uniform(0, 0.03))
                frames = excursions.take(chance.randint(1, 40))
                site.send([frames] if chance.random() < 0.2 else frames)
                if chance.random() < 0.1 or not labels:
                    labels.add(name := f"wo-{len(labels)}")
                    order = pump.work_order(name, [chance.choice(labelled)], leak=False)
                    site.listener.publish(agent.topic("assets/pump1/labels"), order)
            if number % 4 == 0:
                site.broker.freeze()
            time.sleep(chance.uniform(0, 0.02) * chance.random())
        assert agent.process.poll() is None, agent.log
        agent.kill()
        site.broker.thaw()
        stored |= {event["id"] for event in stored_events(agent, "limit:temp")}

    site.start().send(excursions.rest())
    site.command("ack")  # It is applied after every frame.
    wait_until(lambda: not stored_events(agent, "limit:temp"), "the outbox to empty")
    site.command("ack")  # The listener has the events once it has this answer.
    agent.stop()
    events = site.heard("assets/pump1/events")
    heard = transitions(events)
    return {
        "kills": kills,
        "excursions": len(excursions.due) // 2,
        "events": len(heard),
        "events_found_in_the_outbox": len(stored),
        "events_lost": len(set(excursions.due) - set(heard)) + len(stored - {each["id"] for each in events}),
        "events_not_due": len(heard) - len(set(heard) & set(excursions.due)),
        "events_out_of_turn": sum(
            change != ("raised", "cleared")[index % 2] for index, (change, _) in enumerate(heard)
        ),
        "labels": len(labels),
        "labels_lost": len(labels - stored_labels(agent)),
        "files_damaged": len(list(agent.state_dir.rglob("*.damaged"))),
    }
