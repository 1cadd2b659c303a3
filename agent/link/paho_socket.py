"""The one use of a private part of paho, which has no public way to wrap its socket."""

import socket
from typing import cast

from paho.mqtt.client import Client

from agent.link.wire import Wire


def put_between(client: Client, wire: Wire) -> None:
    """Make a connected client read from and write to `wire`, in the place of its socket."""
    client._sock = cast(socket.socket, wire)
