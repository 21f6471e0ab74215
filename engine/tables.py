"""The one reader of users' CSV files, in the forms that spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from engine.errors import InputError

MAX_TABLE_BYTES = 64 * 1024 * 1024
MAX_COLUMNS = 200
MAX_TITLE_ROWS = 50
SUMMARY_LABELS = ("total", "totals", "grand total", "sum", "average", "mean")
SEPARATORS = ",;\t|"


def _number_pattern(decimal_mark: str, group_mark: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{group_mark} '\u2019\u00a0\u202f]\d{{3}})+"
    digits = rf"(?:\d+|{grouped})(?:[{decimal_mark}]\d*)?|[{decimal_mark}]\d+"
    return re.compile(rf"[-+\u2212]?(?:{digits})(?:[eE][-+]?\d+)?", re.ASCII)


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_PLAIN = dict.fromkeys(" '\u2019\u00a0\u202f", "") | {"\u2212": "-"}
_TO_PYTHON = {
    ".": str.maketrans(_PLAIN | {",": ""}),
    ",": str.maketrans(_PLAIN | {".": "", ",": "."}),
}


def folded(text: str) -> str:
    """One spelling for texts that differ only in letter case or Unicode form."""
    return unicodedata.normalize("NFKC", text).casefold()


def column_key(heading: str) -> str:
    """ "CPU util" and "cpu-util" both name the column `cpu_util`."""
    return "_".join(folded(heading).replace("-", " ").split())


def _marks_that_read(cell: str) -> list[str]:
    return [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell)]


@dataclass(frozen=True)
class Table:
    path: Path
    separator: str
    cells: dict[str, Sequence[str]]  # by `column_key`, in the file's order
    row_numbers: Sequence[int]  # as a spreadsheet or an editor counts them

    def __len__(self) -> int:
        return len(self.row_numbers)

    def error_at(self, column: str, index: int, problem: str) -> InputError:
        place = f"row {self.row_numbers[index]}, column {column!r}"
        return InputError(f"{self.path}: {place}: {self.cells[column][index]!r:.40} {problem}")

    def is_numeric(self, column: str) -> bool:
        """Holds more than a stray number, so that text in it is a mistake and not a label."""
        filled = [cell for cell in self.cells[column] if cell]
        spread = filled[:: len(filled) // 500 + 1]
        return 10 * sum(bool(_marks_that_read(cell)) for cell in spread) > len(spread)

    def numbers(self, column: str) -> NDArray[np.float64]:
        """The column's values, with NaN for a blank cell."""
        cells = self.cells[column]
        marks = [
            mark
            for mark, pattern in _NUMBER.items()
            if all(map(pattern.fullmatch, filter(None, cells)))
        ]
        if not marks:
            raise self._unreadable(column)
        to_python = _TO_PYTHON[marks[0] if len(marks) == 1 else self._mark_for_ambiguous(column)]
        values = np.array([cell.translate(to_python) or "nan" for cell in cells], dtype=np.float64)
        if np.isinf(values).any():
            raise self.error_at(column, int(np.isinf(values).argmax()), "is too large a number")
        return values

    @cached_property
    def _decimal_mark(self) -> str | None:
        """The mark that the file's unambiguous numbers use, if they agree."""
        spread = (cell for cells in self.cells.values() for cell in cells[:: len(self) // 500 + 1])
        marks = {marks[0] for marks in map(_marks_that_read, spread) if len(marks) == 1}
        return marks.pop() if len(marks) == 1 else None

    def _mark_for_ambiguous(self, column: str) -> str:
        """Every cell reads either way: whole numbers, or the likes of 1.234 and 1,234."""
        doubtful = ".," if self.separator != "," else ","
        for index, cell in enumerate(self.cells[column]):
            if doubtful[0] in cell or doubtful[-1] in cell:
                if self._decimal_mark is None:
                    problem = "may hold decimals or thousands; save without thousands separators"
                    raise self.error_at(column, index, f"{problem}, or with 2 or 4 decimals")
                return self._decimal_mark
        return "."

    def _unreadable(self, column: str) -> InputError:
        possible = set(_NUMBER)
        for index, cell in enumerate(self.cells[column]):
            marks = _marks_that_read(cell) if cell else possible
            if not marks:
                return self.error_at(column, index, "is not a number")
            possible.intersection_update(marks)
            if not possible:
                break
        return self.error_at(column, index, "has another decimal mark than the rows above it")


def read_table(path: Path, required: Sequence[str]) -> Table:
    """The header is the first row that names every `required` column; titles above it are fine."""
    text = _read_text(path)
    try:
        separator, header_row, header = _find_header(path, text, required)
        body = islice(_rows(text, separator, strict=True), header_row, None)
        rows = list(_data_rows(path, body, header))
    except csv.Error as error:
        raise InputError(f"{path}: not valid CSV; is a quote left open? ({error})") from error
    # A spreadsheet's closing totals are not data, unless the first row has such a label too.
    while rows and _is_summary(rows[-1][1]) and not _is_summary(rows[0][1]):
        rows.pop()
    columns = list(zip(*(cells for _, cells in rows), strict=True)) or [()] * len(header)
    named: dict[str, Sequence[str]] = {
        key: cells for key, cells in zip(header, columns, strict=True) if key
    }
    return Table(path, separator, named, [number for number, _ in rows])


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_TABLE_BYTES + 1)
        if len(content) > MAX_TABLE_BYTES:
            raise InputError(f"{path}: a CSV file may have at most {MAX_TABLE_BYTES >> 20} MiB")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f'{path}: not UTF-8 text; save it as "CSV UTF-8"') from error


def _is_summary(cells: list[str]) -> bool:
    return next(filter(None, cells)).casefold().rstrip(":") in SUMMARY_LABELS


def _rows(text: str, separator: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    return enumerate((list(map(str.strip, row)) for row in reader), start=1)


def _find_header(path: Path, text: str, required: Sequence[str]) -> tuple[str, int, list[str]]:
    candidates = [
        (separator, number, [column_key(cell) for cell in cells])
        for separator in SEPARATORS
        for number, cells in islice(_rows(text[: 1 << 17], separator), MAX_TITLE_ROWS + 1)
        if any(cells)
    ]
    if not candidates:
        raise InputError(f"{path}: the file is empty; expected the columns {', '.join(required)}")

    def fitness(candidate: tuple[str, int, list[str]]) -> tuple[int, int, int]:
        _, number, keys = candidate
        names = [key for key in keys if key[:1].isalpha()]
        return len(set(required).intersection(keys)), len(names), -number

    separator, number, header = max(candidates, key=fitness)
    named = [key for key in header if key]
    if len(header) > MAX_COLUMNS:
        raise InputError(f"{path}: a CSV file may have at most {MAX_COLUMNS} columns")
    if missing := [name for name in required if name not in header]:
        raise InputError(
            f"{path}: no column {', '.join(map(repr, missing))}; "
            f"the header in row {number} has {', '.join(named):.200}"
        )
    if twice := [key for key in named if named.count(key) > 1]:
        raise InputError(f"{path}: row {number} names the column {twice[0]!r} twice")
    return separator, number, header


def _data_rows(
    path: Path, rows: Iterable[tuple[int, list[str]]], header: list[str]
) -> Iterator[tuple[int, list[str]]]:
    width = len(header)
    for number, cells in rows:
        if not any(cells) or (cells[0].startswith("#") and not any(cells[1:])):
            continue
        # Files joined with `cat` repeat their header.
        if column_key(cells[0]) == header[0] and list(map(column_key, cells)) == header:
            continue
        if any(cells[width:]):
            raise InputError(
                f"{path}: row {number} has {len(cells)} cells but the header has {width}; "
                "is the separator also used as a decimal mark?"
            )
        yield number, cells[:width] + [""] * (width - len(cells))
