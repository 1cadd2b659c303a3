"""The options that say which broker and device a command talks to.

::

    @click.command()
    @broker_options          # or `request_options`, for a command that waits for a device's answer
    def command(target: Target) -> None:
        with Session(target.mqtt) as session: ...
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import msgspec

from agent.config import Config, MqttSettings, load_config
from agent.config.checking import typed
from agent.config.schema import checked_name
from agent.errors import InputError
from agent.times import seconds

Callback = Callable[..., Any]
Options = list[Callable[[Callback], Callback]]

_FILE = click.Path(dir_okay=False)
_BROKER_OPTIONS: Options = [
    click.option(
        "--config",
        type=click.Path(dir_okay=False, path_type=Path),
        envvar="IHOMER_CONFIG",
        show_envvar=True,
        help="Take the broker, the device and the key from this config; the options below override it.",
    ),
    click.option("--device", metavar="NAME", help="The device's name."),
    click.option("--host", help="The broker.  [default: 127.0.0.1]"),
    click.option("--port", type=int, help="[default: 1883, or 8883 with TLS]"),
    click.option("--username", help="The login at the broker."),
    click.option("--password-file", type=_FILE, help="A file that holds its password."),
    click.option("--tls/--no-tls", default=None, help="[default: on, unless the host is loopback]"),
    click.option("--ca-file", type=_FILE, help="The CA to trust in place of the system's."),
    click.option("--cert-file", type=_FILE, help="A client certificate."),
    click.option("--key-file", type=_FILE, help="The client certificate's private key."),
]
_REQUEST_OPTIONS: Options = [
    click.option(
        "--command-key-file",
        type=_FILE,
        envvar="IHOMER_COMMAND_KEY_FILE",
        show_envvar=True,
        help="A copy of the device's command key.",
    ),
    click.option(
        "--timeout",
        metavar="DURATION",
        default="20s",
        show_default=True,
        help="How long to wait for the answer.",
    ),
    click.option(
        "--expires",
        metavar="DURATION",
        help="How long a signed request may wait for a device that is down.  [default: 4d]",
    ),
]


@dataclass(frozen=True)
class Target:
    """`device` is None if no option names one, and `config` if there was no `--config`."""

    mqtt: MqttSettings
    device: str | None
    config: Config | None
    command_key_file: str | None
    timeout: float
    lifetime: float | None = None

    def require_device(self) -> str:
        if self.device is None:
            raise InputError("name the device with --device, or give its config with --config")
        return self.device


def broker_options(command: Callback) -> Callback:
    """Add the options, and pass the command a `target` in their place."""
    return _with_target(command, _BROKER_OPTIONS)


def request_options(command: Callback) -> Callback:
    """As `broker_options`, with the command key, a timeout and an expiry."""
    return _with_target(command, _BROKER_OPTIONS + _REQUEST_OPTIONS)


def _with_target(command: Callback, options: Options) -> Callback:
    @functools.wraps(command)
    def run(**given: Any) -> Any:
        target = _take_target(given, options is not _BROKER_OPTIONS)
        return command(target=target, **given)

    decorated: Callback = run
    for option in reversed(options):
        decorated = option(decorated)
    return decorated


def _take_target(given: dict[str, Any], is_request: bool) -> Target:
    path, device = given.pop("config"), given.pop("device")
    config = load_config(path) if path else None
    mqtt = msgspec.structs.asdict(config.mqtt) if config else {}
    for key in ("host", "port", "username", "password_file", "tls", "ca_file", "cert_file", "key_file"):
        if (value := given.pop(key)) is not None:
            mqtt[key] = value
    key_file, timeout = (given.pop("command_key_file"), given.pop("timeout")) if is_request else (None, 0)
    expires = given.pop("expires") if is_request else None
    lifetime = None if expires is None else seconds(expires)
    if lifetime is not None and lifetime < 1:
        raise InputError("--expires must be at least a second")
    if config:
        device, key_file = device or config.device, key_file or config.command_key_file
    if device is not None:
        checked_name("device", device)
    return Target(typed(mqtt, MqttSettings), device, config, key_file, seconds(timeout), lifetime)
