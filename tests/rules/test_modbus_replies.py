"""Whatever becomes of replies on a bus, a reading is its own register's, and all recover afterwards."""

import random

import pytest

from tests.sources.rtu_slave import Slaves
from tests.sources.test_modbus import device, poll
from tests.support.waiting import wait_until

REGISTERS = {"a": {"address": 0}, "b": {"address": 10}, "c": {"address": 20}, "ghost": {"address": 30}}
UNITS = {unit: {address: 1000 * unit + address for address in (0, 10, 20, 40, 41)} for unit in (1, 2)}


@pytest.mark.parametrize("seed", range(4))
def test_no_reply_is_taken_for_another(seed, port):
    rng, fates = random.Random(seed), ["prompt"] * 20 + ["flush", "echo", "late", "late", "lost"]
    slaves = Slaves(UNITS, lambda *_: rng.choice(fates))
    registers = REGISTERS | ({"d": {"address": 40}, "e": {"address": 41}} if seed > 1 else {})
    truth = {
        unit: {name: words[at["address"]] for name, at in registers.items() if name != "ghost"}
        for unit, words in UNITS.items()
    }
    read = 0
    with slaves.on(port if seed % 2 else None) as where:
        with device(where, registers=registers, timeout=0.02) as one:
            for _ in range(3):  # as a change of config replaces an asset
                with device(where, registers=registers, timeout=0.02, unit=2) as two:
                    for unit, polled in [(1, one), (2, two)] * 5:
                        frame = poll(polled)
                        assert frame.items() <= truth[unit].items()
                        read += len(frame)
        fates[:] = ["flush"]
        with device(where, registers=registers, timeout=5) as one:
            wait_until(lambda: poll(one) == truth[1])
    assert read
