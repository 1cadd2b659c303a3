"""Fixtures for every area's tests."""

import pytest

from tests.support.agent import Agent
from tests.support.broker import MOSQUITTO, Broker
from tests.support.listener import Listener
from tests.support.port import Port


def pytest_configure(config):
    config.addinivalue_line("markers", "mosquitto(settings): needs Mosquitto, with these lines in its config")


@pytest.fixture
def broker(request, tmp_path):
    """A running broker: Mosquitto where it is installed, and otherwise amqtt."""
    needs = request.node.get_closest_marker("mosquitto")
    if needs and not MOSQUITTO:
        pytest.skip("needs Mosquitto")
    with Broker(tmp_path / "broker", *(needs.args if needs else ())) as running:
        yield running


@pytest.fixture
def listener(broker):
    """A client that hears everything on `broker`."""
    with Listener(broker) as connected:
        yield connected


@pytest.fixture
def agent(broker, tmp_path):
    """Device pi-01 with one pump, not yet started."""
    with Agent(tmp_path / "agent", broker) as configured:
        yield configured


@pytest.fixture
def port(tmp_path):
    with Port(tmp_path / "ttyUSB0") as plugged:
        yield plugged
