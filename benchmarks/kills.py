"""Kill the agent at random moments, and count what was lost: python -m benchmarks.kills [KILLS]"""

import sys
import tempfile

from tests.support.agent import Agent
from tests.support.broker import Broker
from tests.support.kills import kill_repeatedly
from tests.support.listener import Listener
from tests.support.site import Site


def measure(kills=200):
    with (
        tempfile.TemporaryDirectory() as folder,
        Broker(f"{folder}/broker") as broker,
        Listener(broker) as listener,
        Agent(f"{folder}/agent", broker) as agent,
    ):
        return kill_repeatedly(Site(agent, listener), kills)


if __name__ == "__main__":
    for name, figure in measure(*map(int, sys.argv[1:])).items():
        print(f"{name:30}{figure:>8}")
