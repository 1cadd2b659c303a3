"""A saved Serial Monitor session, with lines such as ``temp:71.2,vib:0.4``."""

import re
from collections.abc import Callable
from functools import partial

from agent.replay.logs.json_table import JsonTable, LineReader, Records
from firmware_bridge.decoder import Decoded, Frame, Refusal
from firmware_bridge.plotter import PairReader

_STAMPED = re.compile(r"(?:(\d\d:\d\d:\d\d\.\d{3}) -> )?[\t>]*(.*)", re.DOTALL)  # as the Arduino IDE stamps
_PAIR_FIRST = re.compile(r"\s*[^\W\d][^:,;\t]{0,64}:")


class PlotterTable(JsonTable):
    """Like the service, it reports a boot banner or a cut line and goes on."""

    skips_bad_rows = True

    def _line_reader(self, remark: Callable[[str], None]) -> LineReader:
        return partial(_read_line, PairReader())


def is_plotter_text(lines: list[str]) -> bool:
    """Whether most of the later lines, which are past any banner or title, are name:number pairs."""
    filled = [line for line in lines if line.strip()]
    later, reader = filled[len(filled) // 2 :], PairReader()
    return 2 * sum(len(_read_line(reader, text, 0, Records())) for text in later) > len(later)


def _read_line(reader: PairReader, text: str, line: int, batch: Records) -> list[Frame]:
    stamp, pairs = _STAMPED.findall(text.strip())[0]
    decoded = Decoded([], [])
    try:
        if _PAIR_FIRST.match(pairs):
            reader.read(pairs, decoded, stamp=stamp)
        elif text.strip():
            raise Refusal(f"not name:number pairs: {pairs!r:.40}")
    except Refusal as refusal:
        batch.refused.append((line, str(refusal)))
    batch.refused += [(line - 1, cause) for cause in decoded.refusals]  # these waited for this line
    return decoded.frames
