"""A paho client set up from the `[mqtt]` table, for the service and every command."""

import ipaddress
import socket
import ssl
from pathlib import Path
from typing import Any

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion

from agent.config import MqttSettings
from agent.errors import InputError

V5, V311 = MQTTProtocolVersion.MQTTv5, MQTTProtocolVersion.MQTTv311


def uses_tls(settings: MqttSettings) -> bool:
    """On unless the host is loopback and no certificate is named."""
    if settings.tls is not None:
        return settings.tls
    try:
        loopback = ipaddress.ip_address(settings.host).is_loopback
    except ValueError:
        loopback = settings.host.lower() == "localhost"
    return not loopback or bool(settings.ca_file or settings.cert_file)


def address(settings: MqttSettings) -> tuple[str, int]:
    return settings.host, settings.port or (8883 if uses_tls(settings) else 1883)


def protocols(settings: MqttSettings) -> list[MQTTProtocolVersion]:
    """The versions to try, best first. A 3.1.1 broker refuses version 5, or just hangs up."""
    return {"auto": [V5, V311], "5": [V5], "3.1.1": [V311]}[settings.protocol]


def make_client(
    settings: MqttSettings,
    client_id: str,
    protocol: MQTTProtocolVersion | None = None,
    *,
    persistent: bool = False,
) -> Client:
    """An unconnected client with version 2 callbacks; connect it to `address(settings)`.

    `protocol` defaults to the first of `protocols(settings)`. A `persistent` client keeps its session under
    3.1.1 (version 5 asks for that in `connect`), and acknowledges inbound messages itself.
    """
    protocol = protocol or protocols(settings)[0]
    client = Client(
        CallbackAPIVersion.VERSION2,
        client_id,
        clean_session=None if protocol == V5 else not persistent,
        protocol=protocol,
        manual_ack=persistent,
    )
    client.on_socket_open = _send_without_delay
    if settings.username is not None:
        client.username_pw_set(settings.username, _password(settings))
    if uses_tls(settings):
        client.tls_set_context(_tls_context(settings))
    return client


def _send_without_delay(_client: Client, _userdata: None, sock: Any) -> None:
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Nagle's algorithm adds up to 40 ms


def _password(settings: MqttSettings) -> str | None:
    if settings.password_file is None:
        return None
    try:
        return Path(settings.password_file).read_text(encoding="utf-8-sig").rstrip("\r\n")
    except OSError as error:
        raise InputError(f"mqtt.password_file: {error}") from error


def _tls_context(settings: MqttSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
    except OSError as error:
        raise InputError(f"mqtt.ca_file: cannot load {settings.ca_file}: {error}") from error
    # Python 3.13 turns this on. It refuses a CA with no key usage, which is how mosquitto-tls(7) makes one.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if settings.cert_file:
        try:  # The empty password keeps OpenSSL from prompting for an encrypted key.
            context.load_cert_chain(settings.cert_file, settings.key_file, password="")
        except OSError as error:
            raise InputError(
                f"mqtt.cert_file: cannot load {settings.cert_file} and its key: {error}"
            ) from error
    return context
