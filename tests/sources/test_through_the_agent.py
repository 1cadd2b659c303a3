"""Each source through the running agent, and a recording of it through replay."""

import json
import random
from contextlib import ExitStack

import msgpack

from tests.sources.boards import packets
from tests.sources.commands import listening, run
from tests.sources.modbus_server import REGISTERS, rtu_server, tcp_server
from tests.support.agent import PUMP
from tests.support.broker import free_port
from tests.support.port import Port

TEMPS = [71.5] * 10 + [150.5] * 10
BOARDS = {
    "json": ("", "".join(f'{{"temp": {temp}, "vib": nan}}\r\n' for temp in TEMPS).encode()),
    "plotter": ("", "".join(f"temp:{temp},vib:ovf\r\n" for temp in TEMPS).encode()),
    "csv": ("", "".join(["boot:0x13\nvib,temp\n", *(f"0.4,{temp}\n" for temp in TEMPS)]).encode()),
    "binary": (', format = "binary"', b"".join(packets({"temp": t, "accel": [0, 1] * 32} for t in TEMPS))),
}
GATEWAYS = {
    "msgpack": ("{}", lambda temp: {"ihomer/pi-01/assets/msgpack/frames": msgpack.packb({"temp": temp})}),
    "tasmota": (
        '{ topic = "tele/+/SENSOR", fields = { temp = "DS18B20.Temperature" } }',
        lambda temp: {"tele/a/SENSOR": {"DS18B20": {"Temperature": temp}, "vib": "unavailable"}},
    ),
    "esphome": (
        '{ topics = { temp = "esp/temp", vib = "esp/vib" } }',
        lambda temp: {"esp/temp": str(temp), "esp/vib": "nan"},
    ),
}


def asset(name, source, high=100):
    head = f'[assets.{name}]\nchannels = ["temp", "vib"]\nwaveforms.accel.rate = 1000\n'
    return f"{head}limits.temp.high = {high}\nsource = {source}\n"


def frames_counted(listener, agent, name, count):
    return listener.wait(agent.topic(f"assets/{name}/state"), lambda state: state["frames"] >= count)[
        "frames"
    ]


def labelled_frames():
    """A bearing that fails three times, and is labelled for the first two."""
    rng, frames = random.Random(0), []
    for row in range(900):
        fault = row % 300 >= 200 and row < 880
        frame = {"temp": round(rng.gauss(70, 1), 2), "vib": round(rng.gauss(2 if fault else 0.4, 0.05), 3)}
        frames.append(
            {"ts": 1767225600 + row, **frame} | ({"labels": {"bearing": fault}} if row < 700 else {})
        )
    return frames


def faults(events):
    keys = ("alarm", "active", "frame", "ts", "probability")
    return [[event[key] for key in keys] for event in events if event["kind"] == "fault"]


def live_faults(agent, listener):
    topic = agent.topic("assets/pump1/events")
    listener.wait(topic, lambda event: event["alarm"] == "bearing" and event["frame"] >= 880)
    found = faults(listener.values(topic))
    assert [active for _, active, frame, *_ in found if frame >= 700] == [True, False]
    return found


def replayed_faults(agent, log):
    events = log.with_suffix(".events")
    replay = run("replay", log, "--config", agent.config, "--events", events)
    assert replay.returncode == 0, replay.stderr
    return faults(map(json.loads, events.read_text().splitlines()))


def test_every_source_is_counted_and_raises_its_alarm(agent, listener, tmp_path):
    modbus_port, registers = free_port(), f"registers = {{ {', '.join(REGISTERS.splitlines()[1:3])} }}"
    with ExitStack() as stack:
        ports = {name: stack.enter_context(Port(tmp_path / name)) for name in [*BOARDS, "rtu"]}
        stack.enter_context(tcp_server(modbus_port))
        stack.enter_context(rtu_server(ports["rtu"]))
        polled = f"every = 0.05, timeout = 20, {registers}"
        agent.configure(
            "".join(asset(name, f'{{ serial = "{ports[name].path}"{BOARDS[name][0]} }}') for name in BOARDS)
            + "".join(asset(name, source) for name, (source, _) in GATEWAYS.items())
            + asset("tcp", f'{{ modbus = {{ host = "127.0.0.1", port = {modbus_port}, {polled} }} }}', 70)
            + asset("rtu", f'{{ serial = "{ports["rtu"].path}", modbus = {{ {polled} }} }}', 70)
        )
        listener.publish("tele/a/SENSOR", {"DS18B20": {"Temperature": 1}}, retain=True)
        agent.online(listener)
        for name, (_, data) in BOARDS.items():
            ports[name].write(data)
        for temp in TEMPS:
            for _, messages in GATEWAYS.values():
                for topic, payload in messages(temp).items():
                    listener.publish(topic, payload)
        for name in [*BOARDS, *GATEWAYS, "tcp", "rtu"]:
            listener.wait(
                agent.topic(f"assets/{name}/events"), lambda e: "limit" in e["alarm"] and e["active"]
            )
        for name in [*BOARDS, *GATEWAYS]:
            assert frames_counted(listener, agent, name, len(TEMPS)) == len(TEMPS), name
        agent.stop()


def test_from_a_plotter_sketch_to_a_fault_topic(agent, broker, listener, port):
    options = ("--device", "pi-01", "--asset", "pump1", "--labels", "bearing", "--port", broker.port)
    with listening("probe", port.path, *options, "--frames", 3) as probe:
        port.write(b"temp:71.2,vib:0.4\r\n" * 3)
    agent.config.write_text(probe.out)
    agent.online(listener)
    port.write(b"temp:71.2,vib:0.4\r\n" * 5)
    assert frames_counted(listener, agent, "pump1", 5) == 5
    assert listener.wait(agent.topic("assets/pump1/faults/bearing"))["active"] is False


def test_a_recording_replays_to_the_live_run_s_fault_events(agent, listener, tmp_path):
    log, frames = tmp_path / "pump1.jsonl", labelled_frames()
    agent.online(listener)
    with listening("record", "--config", agent.config, "-o", log, "--frames", len(frames)):
        for frame in frames:
            listener.publish(agent.topic("assets/pump1/frames"), frame)
    frames_counted(listener, agent, "pump1", len(frames))
    agent.stop()
    assert replayed_faults(agent, log) == live_faults(agent, listener)


def test_the_service_records_a_port_that_it_holds(agent, listener, port, tmp_path):
    frames = [{key: value for key, value in frame.items() if key != "ts"} for frame in labelled_frames()]
    agent.configure(f'{PUMP}source = {{ serial = "{port.path}" }}')
    agent.online(listener, "--record", tmp_path / "recordings")
    port.send(frames)
    frames_counted(listener, agent, "pump1", len(frames))
    agent.stop()
    assert replayed_faults(agent, tmp_path / "recordings/pump1.jsonl") == live_faults(agent, listener)
