"""A saved Serial Monitor session, with lines such as ``temp:71.2,vib:0.4``."""

import re
from typing import Any

from agent.replay.logs.json_table import JsonTable, Records
from firmware_bridge.decoder import Frame, Refusal
from firmware_bridge.plotter import parse_pairs

_STAMPED = re.compile(r"(?:(\d\d:\d\d:\d\d\.\d{3}) -> )?[\t>]*(.*)", re.DOTALL)  # as the Arduino IDE stamps
_PAIR_FIRST = re.compile(r"\s*[^\W\d][^:,;\t]{0,64}:")


class PlotterTable(JsonTable):
    """Like the service, it reports a boot banner or a cut line and goes on."""

    skips_bad_rows = True

    def _objects(self, text: str, line: int, batch: Records) -> list[dict[str, Any]]:
        try:
            return [_frame(text)] if text.strip() else []
        except Refusal as refusal:
            batch.refused.append((line, str(refusal)))
            return []


def is_plotter_text(lines: list[str]) -> bool:
    """Whether most of the later lines, which are past any banner or title, are name:number pairs."""
    filled = [line for line in lines if line.strip()]
    later = filled[len(filled) // 2 :]
    return 2 * sum(map(_is_frame, later)) > len(later)


def _is_frame(text: str) -> bool:
    try:
        return bool(_frame(text))
    except Refusal:
        return False


def _frame(text: str) -> Frame:
    stamp, pairs = _STAMPED.findall(text.strip())[0]
    if not _PAIR_FIRST.match(pairs):
        raise Refusal(f"not name:number pairs: {pairs!r:.40}")
    return ({"time": stamp} if stamp else {}) | parse_pairs(pairs)
