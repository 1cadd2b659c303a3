"""Authenticating commands: the request gate, with its key and its stored counter."""

from contextlib import suppress

from agent.config import Config
from agent.config.secrets import read_command_key
from agent.diagnostics import log
from agent.errors import InputError
from agent.protocol.gate import RequestGate
from agent.store.folder import StateFolder

FILE = "counter"


def open_gate(folder: StateFolder, config: Config) -> RequestGate:
    key = command_key(config)
    gate = folder.load(FILE, lambda saved: RequestGate(config.device, config.trust, key, saved))
    if gate is None:
        gate = RequestGate(config.device, config.trust, key)
        with suppress(OSError):  # reported, and tried again
            store_counter(folder, gate.save())
    return gate


def store_counter(folder: StateFolder, saved: bytes) -> None:
    if error := folder.save_or_owe(FILE, saved, keep_previous=False):  # An earlier one would let a replay in.
        raise error


def command_key(config: Config) -> bytes | None:
    if config.trust != "key":
        return None
    try:
        return read_command_key(config.command_key_file)
    except InputError as error:
        log.warning("%s; commands and pushed configs will be refused", error)
        return None
