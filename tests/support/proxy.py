"""The network between the agent and its broker, for a test to break."""

import select
import socket
import threading
from contextlib import suppress
from typing import NamedTuple

CONNECT, PUBLISH, PUBACK = 1, 3, 4
PASS, LOSE, CUT, PASS_AND_CUT, REFUSE = range(5)
_QUOTA_EXCEEDED = b"\x97"


class Packet(NamedTuple):
    kind: int
    flags: int
    body: bytes

    @property
    def topic(self):
        return self.body[2 : 2 + int.from_bytes(self.body[:2])].decode() if self.kind == PUBLISH else ""

    @property
    def has_will(self):
        return self.kind == CONNECT and bool(self.body[7] & 4)


class Proxy:
    """Stands in for `broker` in a client's config. `rule` decides on each packet that a client sends.

    `REFUSE` answers as an MQTT 5 broker would, and passes nothing on.
    """

    host = "127.0.0.1"

    def __init__(self, broker):
        self.broker, self.rule = broker, lambda packet: PASS
        self._server = socket.create_server((self.host, 0))
        self.port = self._server.getsockname()[1]
        self._clients = []
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()
        self.cut()

    def cut(self):
        while self._clients:
            with suppress(OSError):
                self._clients.pop().shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                self._clients.append(client := self._server.accept()[0])
                threading.Thread(target=self._carry, args=(client,), daemon=True).start()

    def _carry(self, client):
        with (
            suppress(OSError),
            client,
            socket.create_connection((self.broker.host, self.broker.port)) as broker,
        ):
            for end in (client, broker):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                if broker in select.select([client, broker], [], [])[0]:
                    client.sendall(_read_packet(broker)[0])
                    continue
                data, packet = _read_packet(client)
                verdict = self.rule(packet)
                if verdict in (PASS, PASS_AND_CUT):
                    broker.sendall(data)
                if verdict in (CUT, PASS_AND_CUT):
                    return
                if verdict == REFUSE and packet.flags & 6:
                    packet_id = packet.body[2 + len(packet.topic) :][:2]
                    client.sendall(b"\x40\x03" + packet_id + _QUOTA_EXCEEDED)


def _read_packet(sock):
    header = _read(sock, 2)
    while header[-1] & 128:
        header += _read(sock, 1)
    body = _read(sock, sum((byte & 127) << 7 * index for index, byte in enumerate(header[1:])))
    return header + body, Packet(header[0] >> 4, header[0] & 15, body)


def _read(sock, size):
    data = sock.recv(size, socket.MSG_WAITALL) if size else b""
    if len(data) < size:
        raise ConnectionResetError
    return data
