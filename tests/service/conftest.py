from contextlib import closing

import pytest

from agent.diagnostics import Diagnostics
from agent.store.folder import StateFolder
from tests.support.pump import Pump
from tests.support.site import LIMITED, Site


@pytest.fixture
def site(agent, listener):
    """One pump with a limit on `temp`, not yet started."""
    agent.configure(LIMITED)
    yield Site(agent, listener)
    assert "Traceback" not in agent.log or "staged" in agent.log, agent.log


@pytest.fixture
def pump():
    return Pump()


@pytest.fixture
def diagnostics():
    return Diagnostics()


@pytest.fixture
def folder(tmp_path, diagnostics):
    with closing(StateFolder(tmp_path / "state", diagnostics)) as opened:
        yield opened
