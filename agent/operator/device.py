"""One device, seen from the operator's machine: ask it something, and wait for its answer."""

import contextlib
import time
import uuid
from collections.abc import Callable, Iterator, Sequence

import click
import msgspec
from paho.mqtt.client import MQTTMessage

from agent.config.documents import Document
from agent.config.secrets import read_command_key
from agent.errors import InputError, RunError
from agent.monitor.events import AssetState
from agent.monitor.faults.labels import Label
from agent.operator.options import Target
from agent.operator.session import Session
from agent.protocol import limits
from agent.protocol.abridging import unpacked
from agent.protocol.reports import OFFLINE, REQUEST_LIFETIME, ConfigState
from agent.protocol.requests import Command, Result
from agent.protocol.signing import sign
from agent.protocol.topics import Topics
from agent.terminal import printable
from agent.times import iso

_RETAINED_WAIT = 5.0  # retained messages need no device, so a short --timeout does not cut them off
_ATTEMPTS = 5
_NOT_APPLIED = ("stale", "expired")
_CALLERS_FAULT = ("invalid", "unsigned", "signature")


@contextlib.contextmanager
def connect(target: Target) -> Iterator["RemoteDevice"]:
    topics = Topics(target.require_device())
    with Session(target.mqtt) as session:
        session.subscribe(topics.status, topics.config_state, topics.result)
        yield RemoteDevice(session, topics, target)


def send(target: Target, *commands: Command) -> None:
    """Send commands, and print the answer to the last."""
    with connect(target) as device:
        report(device.command(commands))


def report(result: Result) -> None:
    """Print a success, or raise the error whose exit status fits the failure."""
    require_success(result)
    click.echo(printable(f"{result.status}: {result.message}"))


def require_success(result: Result) -> Result:
    if not result.succeeded:
        kind = InputError if result.cause in _CALLERS_FAULT else RunError
        raise kind(printable(f"{result.status}: {result.message}"))
    return result


class RemoteDevice:
    def __init__(self, session: Session, topics: Topics, target: Target) -> None:
        self.session, self.topics, self._target = session, topics, target
        self.offline = False
        self._clock_ahead, self._patience = 0.0, target.timeout
        self._state: ConfigState | None = None
        self._asset_states: dict[str, AssetState] = {}
        self._awaited: dict[str | None, Result | None] = {}
        self._is_answer: Callable[[Result], bool] = lambda _: True

    def state(self) -> ConfigState:
        """The device's retained `config/state`."""
        self._listen(lambda: self._state is not None, max(self._target.timeout, _RETAINED_WAIT))
        if self._state is None:
            raise RunError(
                f"the broker at {self.session.broker} has nothing on {self.topics.config_state}: check the "
                "device's name, that its agent has connected, and that this login may read its topics"
            )
        return self._state

    def settings(self) -> Document:
        if (settings := self.state().settings) is None:
            raise RunError(
                f"the broker at {self.session.broker} takes no message as large as the settings of "
                f"{self.topics.device}, even packed; raise its size limit (max_packet_size in Mosquitto). "
                "Commands and pushes still work"
            )
        return settings

    def asset_state(self, asset: str) -> AssetState | None:
        """An asset's retained `state`; None if the device has no such asset, or the broker no state."""
        settings = self.state().settings
        if settings is None or asset in settings.get("assets", ()):
            self.session.subscribe(self.topics.state(asset))
            self._listen(lambda: asset in self._asset_states, _RETAINED_WAIT)
        return self._asset_states.get(asset)

    def stop_waiting(self) -> None:
        """Leave later requests with the broker, and wait for no answer."""
        self._patience = 0

    def label(self, asset: str, label: Label) -> Result:
        """A new label is data, like a frame, and goes unsigned."""
        self.state()  # a device that has never connected has no queue, and would miss the label
        self._awaited = {label.id: None}
        self._is_answer = lambda result: (result.command, result.asset) == ("label", asset)
        self._publish(self.topics.labels(asset), msgspec.json.encode(label), limits.MAX_LABEL_BYTES)
        return self._answers()[0]

    def command(self, commands: Sequence[Command]) -> Result:
        """The first failure, or the answer to the last command."""
        bodies = [msgspec.to_builtins(command) for command in commands]
        return self._request(self.topics.commands, bodies, limits.MAX_COMMAND_BYTES)

    def push_config(self, document: Document) -> Result:
        return self._request(self.topics.config_set, [document], limits.MAX_CONFIG_BYTES)

    def _request(self, topic: str, bodies: list[Document], max_bytes: int) -> Result:
        pending = {uuid.uuid4().hex: body for body in bodies}
        for _ in range(_ATTEMPTS):
            state = self.state()
            seal, signed_at = self._sealer(topic, state), time.monotonic()
            self._awaited = dict.fromkeys(pending)
            for request_id, body in pending.items():
                self._publish(topic, seal(msgspec.json.encode(body | {"id": request_id})), max_bytes)
            results = self._answers()
            outcome = next((result for result in results if not result.succeeded), results[-1])
            # Another operator's command may overtake this one. The ids stay, so none can apply twice.
            overtaken = outcome.cause == "stale" and self._state_moves_on(state)
            if not (overtaken or self._adopt_clock(outcome, signed_at)):
                break
            pending = {str(each.id): pending[str(each.id)] for each in results if each.cause in _NOT_APPLIED}
        return outcome

    def _sealer(self, topic: str, state: ConfigState) -> Callable[[bytes], bytes]:
        if state.trust == "broker":
            return lambda body: body
        key, expires = self._key(), None
        if state.request_lifetime:  # A device that states none would refuse the envelope's `expires`.
            expires = int(time.time() + self._clock_ahead + self._lifetime(state))
        return lambda body: sign(key, topic, state.epoch, state.counter + 1, body, expires)

    def _lifetime(self, state: ConfigState) -> float:
        return self._target.lifetime or min(state.request_lifetime or 0, REQUEST_LIFETIME)

    def _adopt_clock(self, result: Result, signed_at: float) -> bool:
        """Go by the device's clock from now on, if it called a request expired that was not."""
        is_fresh = time.monotonic() - signed_at < self._lifetime(self.state())
        if not (is_fresh and result.clock and result.clock.is_signed_by(self._key(), result.id)):
            return False
        self._clock_ahead = result.clock.ts - time.time()
        click.echo(
            f"note: the clock of {self.topics.device} reads {iso(result.clock.ts)}, and this machine's "
            f"{iso(time.time())}; signing again by the device's",
            err=True,
        )
        return True

    def _key(self) -> bytes:
        hint = (
            f"{self.topics.device} refuses requests that are not signed: give its key with --command-key-file"
        )
        if self._target.command_key_file is None:
            raise InputError(hint)
        try:
            return read_command_key(self._target.command_key_file)
        except InputError as error:
            raise InputError(f"{error}. {hint}") from None

    def _publish(self, topic: str, payload: bytes, max_bytes: int) -> None:
        limits.require_size(payload, max_bytes)
        self.session.publish(topic, payload, wait=False)

    def _answers(self) -> list[Result]:
        self.session.flush()
        answered = self._listen(lambda: None not in self._awaited.values(), self._patience)
        results = [result for result in self._awaited.values() if result]
        if answered or not all(result.succeeded for result in results):
            return results
        if self.offline:
            raise RunError(
                f"{self.topics.device} is offline; the broker has queued the request for its return, "
                f"and the answer will come on {self.topics.result}"
            )
        raise RunError(
            f"no answer from {self.topics.device} in {self._target.timeout:g} s; "
            f"the request may yet be applied, so watch {self.topics.result}"
        )

    def _state_moves_on(self, state: ConfigState) -> bool:
        return self._listen(lambda: self._state != state, _RETAINED_WAIT)

    def _listen(self, until: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not until():
            left = deadline - time.monotonic()
            if left < -1 or (message := self.session.receive(left)) is None:
                return False
            self._hear(message)
        return True

    def _hear(self, message: MQTTMessage) -> None:
        with contextlib.suppress(ValueError, RecursionError):  # junk on a topic is no answer
            if message.topic == self.topics.status:
                self.offline = message.payload == OFFLINE
            elif message.topic == self.topics.config_state:
                self._state = unpacked(msgspec.json.decode(message.payload, type=ConfigState))
            elif message.topic == self.topics.result and not message.retain:
                result = msgspec.json.decode(message.payload, type=Result)
                if self._awaited.get(result.id, True) is None and self._is_answer(result):
                    self._awaited[result.id] = result
            elif (asset := self.topics.asset_of(message.topic)) and message.topic == self.topics.state(asset):
                self._asset_states[asset] = msgspec.json.decode(message.payload, type=AssetState)
