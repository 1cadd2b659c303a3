"""A CSV file's rows."""

import csv
from collections.abc import Collection, Iterator
from itertools import chain, islice

from agent.replay.logs.header import find_header
from agent.replay.logs.table import Block, LogTable
from agent.replay.logs.text import Lines, LogFile

_BLANK = " \t\xa0\0\x1a"  # a power cut leaves NULs at the end of a file, and DOS tools a Ctrl-Z


class CsvTable(LogTable):
    def __init__(self, file: LogFile) -> None:
        self._header = header = find_header(file)
        super().__init__(file, header.names)
        self.delimiter = header.delimiter
        if header.line > 1:
            self.remarks.append(f"the column names are on line {header.line}; what is above is not read")
        if header.end > header.names_end:
            self.remarks.append(f"line {header.end} has no numbers, and is taken for a row of units")

    def blocks(self, numeric: Collection[int] = ()) -> Iterator[Block]:
        with self.file.lines() as source:
            for _ in islice(source, self._header.end):
                pass
            while lines := source.block():
                first = source.count - len(lines) + 1
                block = self._regular(lines, first) or self._irregular(lines, first, source)
                block.bytes_read = source.bytes_read
                yield block

    def _regular(self, lines: list[str], first: int) -> Block | None:
        """The usual block, with no quotes and nothing but full rows, split in one go."""
        text, named = self.delimiter.join(lines), len(self.names)
        width = lines[0].count(self.delimiter) + 1
        if (
            not 0 <= width - named <= 1
            or '"' in text
            or {line.count(self.delimiter) for line in lines} != {width - 1}
        ):
            return None
        cells = text.split(self.delimiter)
        columns = [cells[column::width] for column in range(width)]
        has_blanks, has_header = (
            not all(map(str.strip, columns[0])),
            self.names[-1] in "".join(columns[named - 1]),
        )
        if has_blanks or has_header or any(map(any, columns[named:])):
            return None
        return Block(range(first, first + len(lines)), columns[:named])

    def _irregular(self, lines: list[str], first: int, rest: Lines) -> Block:
        """Any block. A quoted cell may run on past its end, into `rest`."""
        ended = (line + "\n" for line in chain(lines, rest))
        reader = csv.reader(ended, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        width, rows, numbers, refused = len(self.names), [], [], []
        while reader.line_num < len(lines):
            line = first + reader.line_num
            try:
                row = next(reader)
            except csv.Error as error:
                raise self.file.error(line, f"a quote is unmatched, or a cell too long ({error})") from error
            if not (row and row[0].strip(_BLANK)) and not "".join(row).strip(_BLANK).strip():
                continue
            if len(row) > width and not "".join(row[width:]).strip():
                del row[width:]
            if len(row) != width:
                refused.append((line, self._wrong_width(len(row))))
            elif row[-1].strip() != self.names[-1] or [cell.strip(" \ufeff") for cell in row] != self.names:
                rows.append(row)  # all but a header repeated where logs were joined
                numbers.append(line)
        return Block(numbers, list(zip(*rows, strict=True)) or [()] * width, refused)

    def _wrong_width(self, cells: int) -> str:
        where = (
            f"ends before column {self.names[cells]!r}"
            if cells < len(self.names)
            else "runs past the last column"
        )
        return f"the row {where}: the header has {len(self.names)} cells and this has {cells}"
