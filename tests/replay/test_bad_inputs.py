"""Damaged input is read or refused with an `InputError`; nothing else may come of it."""

import gzip
import random
from collections import Counter

import pytest

from agent import date_text
from agent.errors import InputError
from agent.monitor.settings import MonitorSettings
from agent.replay.logs import cells
from agent.replay.logs.options import Notes
from agent.replay.logs.text import LogFile
from agent.replay.orders import read_orders

CASES = 10_000
PIECES = [
    *(bytes([byte]) for byte in b',;\t|"\n\r\0 .:-/+eT{}[]_#09\xff'),
    *b"nan inf 1e999 -1e30 null true 99999999999999999999 ts time labels 31 24:00 PM \\ud800 _label".split(),
    *(text.encode() for text in ("\u00b2", "\u0663", "\u2028", "\ufeff", "\x1c", "9" * 400)),
]
CSV = [
    b"time,temp,mode,leak\n2026-01-02 10:00:00,71.25,low,0\n2026-01-02T10:01:00Z,1.5,high,1\n",
    b'Title\n\nDate;Time;temp;leak\n13.01.26;9:59 PM;"1.271,5";yes\n1/14/2026;10:00;-0,5;no\n',
    b"ts\ttemp\tleak\n1767225600\t1\t0\n1767225660\t2\t1.0\n1767225720\t3\t\n",
]
JSON = [
    b'{"ts":1767225600,"temp":1.5,"m":"a","labels":{"leak":true}}\n{"ts":"2026-01-02","temp":2,"m":"b"}\n',
    b'{"ihomer_recording":1}\n{"temp":1,"ts":5,"labels":{"leak":0},"_arrival":1767225600}\n'
    b'{"_label":{"id":"a","start":1,"end":"2026-01-02","labels":{"leak":true}}}\n',
]
ORDERS = [
    b"id,start,end,fault,arrived\na,2026-01-01,2026-01-02 10:00,leak+wear,1767925600\n",
    b"id;from;to;fault;present;asset\na;13/01/2026;14 Jan 2026;none;no;p\n",
]


def damaged(samples):
    rng = random.Random(0)
    for _ in range(CASES):
        content = rng.choice(samples)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(content) + 1)
            content = (
                content[:at] + rng.choice(PIECES) * rng.randint(0, 1) + content[at + rng.randint(0, 4) :]
            )
        yield content


def outcomes(parse, samples, refusal=InputError):
    counts = Counter()
    for case, content in enumerate(damaged(samples)):
        try:
            parse(content, case)
            counts["read"] += 1
        except refusal:
            counts["refused"] += 1
        except Exception as error:
            raise AssertionError(f"case {case}: {content!r}") from error
    return counts


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("samples", [[*CSV, gzip.compress(CSV[0], mtime=0)], JSON], ids=["csv", "json"])
def test_logs(read, samples):
    def parse(content, case):
        settings = MonitorSettings(channels=["temp"], labels=["leak"]) if case % 3 == 0 else None
        read(content, labels="leak", skip_bad_rows=case % 2 == 0, settings=settings)

    assert min(outcomes(parse, samples).values()) > CASES / 20


def test_work_orders(tmp_path):
    def parse(content, case):
        (tmp_path / "orders.csv").write_bytes(content)
        try:
            read_orders(LogFile("orders.csv", tmp_path / "orders.csv"), Notes())
        finally:
            (tmp_path / "orders.csv").unlink()

    assert min(outcomes(parse, ORDERS).values()) > CASES / 20


@pytest.mark.parametrize(
    ("parse", "samples"),
    [
        (
            lambda text: date_text.parse(text, "day-first"),
            [b"2026-01-02T10:00+01:00", b"2 Jan 26 9:05 pm", b"20260102"],
        ),
        (lambda text: cells.number(text, ","), [b"-1.271,5", b"1e5"]),
        (cells.flag, [b"yes", b"1.0"]),
    ],
    ids=["dates", "numbers", "labels"],
)
def test_cells(parse, samples):
    counts = outcomes(lambda content, case: parse(content.decode("utf-8", "replace")), samples, ValueError)
    assert min(counts.values()) > CASES / 50
