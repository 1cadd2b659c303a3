from functools import partial

import pytest

from tests.support.logs import read_logs


@pytest.fixture
def read(tmp_path):
    return partial(read_logs, tmp_path)
