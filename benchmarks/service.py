"""Time and weigh the service against a real Mosquitto and a pty: python -m benchmarks.service"""

import argparse
import json
import signal
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tests.support.agent import Agent
from tests.support.broker import Broker
from tests.support.listener import Listener
from tests.support.load import Load, wide_asset
from tests.support.port import Port
from tests.support.site import Site, on_port

OUTPUT = ("+", "config/state", "commands/result", "assets/+/state", "assets/+/events", "assets/+/checkpoint")


@contextmanager
def two_assets(top="", more=""):
    """`pump1` on MQTT and `pump2` on a pty, each with 30 channels and 8 labels."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Broker(f"{folder}/broker") as broker,
        Port(f"{folder}/tty") as port,
    ):
        assets = wide_asset("pump1", more) + on_port(port, wide_asset("pump2", more))
        with (
            Agent(f"{folder}/agent", broker, assets, top=top) as agent,
            Listener(broker, [agent.topic(rest) for rest in OUTPUT]) as listener,
        ):
            yield Site(agent, listener), port


def cpu_seconds(agent):
    threads = Path(f"/proc/{agent.process.pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def throughput(count):
    """Every frame carries its labels, so each is predicted, learnt and put in the history."""
    figures = {}
    with two_assets() as (site, port):
        agent = site.start().agent
        for way, asset in (("mqtt", "pump1"), ("pty", "pump2")):
            load = Load()
            lines = load.lines(count - 3) + load.lines(3, over_limit=True)
            if way == "mqtt":  # The broker takes them first, so that the sender's speed plays no part.
                agent.process.send_signal(signal.SIGSTOP)
                site.send(lines)
            started, cpu = time.monotonic(), cpu_seconds(agent)
            agent.process.send_signal(signal.SIGCONT)
            if way == "pty":
                port.write(b"".join(lines))
            site.wait(f"assets/{asset}/events", lambda event: event["alarm"] == "limit:c0")
            figures[f"{way}_frames_per_second"] = round(count / (time.monotonic() - started))
            figures[f"{way}_frames_per_cpu_second"] = round(count / (cpu_seconds(agent) - cpu))
            site.counted(count, asset)  # none was dropped
        site.wait("assets/pump2/checkpoint")
        figures["peak_mib_in_bursts_and_checkpoints"] = mebibytes(agent)

        time.sleep(8)  # for the last saves
        cpu = cpu_seconds(agent)
        time.sleep(20)
        figures["idle_percent_of_a_core"] = round((cpu_seconds(agent) - cpu) / 20 * 100, 3)
        figures["idle_mib"] = mebibytes(agent, "VmRSS")
        starts = []
        for _ in range(5):
            agent.stop()
            started = time.monotonic()
            agent.start()
            starts.append(time.monotonic() - started)
        figures["seconds_to_ready"] = round(statistics.median(starts), 2)
        figures["peak_mib_at_a_restart"] = mebibytes(agent)
    return figures


def latency(seconds, busy):
    """From publishing a frame to hearing its alarm, stored on the way, at 100 frames a second.

    If `busy`, every 5 s brings a checkpoint to disk and broker, and a work order.
    """
    top = "checkpoint_every = 5" if busy else ""
    with two_assets(top, "alarms = { on_delay = 1, off_delay = 1 }") as (site, _):
        load, sent_at = Load(), {}
        site.start()
        for _ in range(20):
            site.teach(past := load.frames(1000, faults=0.1 * (load.sent > 5000)))
        frames = [
            frame for n in range(20 * seconds) for frame in load.frames(5, faults=0, over_limit=n % 2 == 0)
        ]
        time.sleep(8)
        started, cpu = time.monotonic(), cpu_seconds(site.agent)
        for index, frame in enumerate(frames):
            payload = json.dumps(frame)
            time.sleep(max(0, started + index / 100 - time.monotonic()))
            sent_at[frame["ts"]] = time.monotonic()
            site.listener.publish(site.agent.topic("assets/pump1/frames"), payload, qos=0, wait=False)
            if busy and index % 500 == 250:
                order = {
                    "id": f"wo-{index}",
                    "start": past[0]["ts"],
                    "end": past[-1]["ts"],
                    "labels": {"f0": True},
                }
                site.listener.publish(site.agent.topic("assets/pump1/labels"), order, wait=False)
        cpu = cpu_seconds(site.agent) - cpu
        site.events("limit:c0", 20 * seconds)
        events = [each for each in site.listener.heard if each.topic.endswith("/events")]
        delays = [each.at - sent_at[each.value["ts"]] for each in events if each.value["alarm"] == "limit:c0"]
        median, high, most = (np.percentile(delays, [50, 99, 100]) * 1000).round(1).tolist()
    name = "busy_latency" if busy else "latency"
    return {
        f"{name}_ms_median": median,
        f"{name}_ms_99_percent": high,
        f"{name}_ms_most": most,
        f"{name}_percent_of_a_core": round(cpu / seconds * 100, 1),
    }


def further_assets(count=10):
    """What each asset past the second adds, once its model has learnt."""
    peaks = []
    for assets in (2, count):
        with two_assets() as (site, _):
            site.agent.configure("".join(wide_asset(f"pump{n + 1}") for n in range(assets)))
            site.start()
            for n in range(assets):
                load = Load(n)
                for _ in range(40):
                    site.send([load.frames(200)], f"pump{n + 1}")
                site.counted(load.sent, f"pump{n + 1}")
            site.wait(f"assets/pump{assets}/checkpoint")
            peaks.append(mebibytes(site.agent))
    return {"mib_for_each_further_asset": round((peaks[1] - peaks[0]) / (count - 2), 1)}


def mebibytes(agent, field="VmHWM"):
    return round(agent.memory(field) / 2**20, 1)


def measure(frames=60_000, seconds=30):
    """Every figure, by name."""
    return throughput(frames) | latency(seconds, False) | latency(seconds, True) | further_assets()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=60_000, help="in each burst")
    parser.add_argument("--seconds", type=int, default=30, help="of each latency run")
    for name, figure in measure(**vars(parser.parse_args())).items():
        print(f"{name:40}{figure:>10}")
