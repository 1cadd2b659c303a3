"""What the port needs of pyserial beyond its documented interface."""

from contextlib import closing

import pytest

from firmware_bridge.port import RawPort


def test_what_came_before_the_port_was_opened_is_kept(port):
    """This fails once pyserial's `open` empties the buffer in another way than `_reset_input_buffer`."""
    port.write(b"early")
    with closing(RawPort(str(port.path))) as raw:
        raw.open()
        assert raw.read(5) == b"early"


@pytest.mark.parametrize("name", ["missing", "file", "."])
def test_an_error_does_not_name_the_path(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(OSError) as raised:
        RawPort(str(tmp_path / name)).open()
    assert tmp_path.name not in str(raised.value)
