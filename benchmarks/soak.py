"""Five million frames with outages, watching memory, files and disk: python -m benchmarks.soak [FRAMES]"""

import os
import sys
import time

from benchmarks.service import mebibytes, two_assets
from tests.support.load import Load

ROUND = 50_000
OUTAGES = [("stop", "start"), None, ("freeze", "thaw"), None, None]


def soak(frames=5_000_000):
    """Yields a sample after each tenth. Nine frames in ten go over the pty, also during outages."""
    with two_assets("checkpoint_every = 30") as (site, port):
        agent, by_broker, by_port = site.start().agent, Load(1), Load(2)
        rounds, started, limits = frames // ROUND, time.monotonic(), 0
        for number in range(1, rounds + 1):
            site.listener.heard.clear()
            site.mark = 0
            site.send(by_broker.lines(ROUND // 10))
            site.counted(by_broker.sent)
            if outage := OUTAGES[number % len(OUTAGES)]:
                getattr(site.broker, outage[0])()
            port.write(b"".join(by_port.lines(ROUND * 9 // 10 - 20) + by_port.lines(5, over_limit=True)))
            port.write(b"".join(by_port.lines(15)))
            if outage:
                getattr(site.broker, outage[1])()
            site.counted(by_port.sent, "pump2")
            limits += len(site.events("limit:c0", 2, "pump2"))
            if number % 7 == 0:
                port.unplug()
                site.problem("no such port")
                port.plug()
            if number % max(rounds // 10, 1) == 0:
                yield {
                    "frames": by_broker.sent + by_port.sent,
                    "seconds": round(time.monotonic() - started),
                    "memory_mib": mebibytes(agent, "VmRSS"),
                    "peak_mib": mebibytes(agent),
                    "open_files": len(os.listdir(f"/proc/{agent.process.pid}/fd")),
                    "disk_mib": round(sum(f.stat().st_size for f in agent.state_dir.rglob("*")) / 2**20, 1),
                    "limit_events": limits,
                }


if __name__ == "__main__":
    for sample in soak(*map(int, sys.argv[1:])):
        print("  ".join(f"{name} {figure}" for name, figure in sample.items()), flush=True)
