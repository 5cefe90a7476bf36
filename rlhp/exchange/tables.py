"""Rows of text from CSV, TSV or JSON Lines as people really save them, and CSV that a spreadsheet will not run."""

import csv
import io
import itertools
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

from rlhp.errors import InputError
from rlhp.exchange import archives
from rlhp.text import decode_text

Row = dict[str, str]
MOST_BYTES = 10**8
HEADER_WITHIN = 100  # lines
FORMULA = re.compile(r"'*[=+\-@\t\r]")


def column_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", clean(cell).lower())


def clean(cell: str) -> str:
    return unicodedata.normalize("NFC", cell).replace("\ufeff", "").replace("\u200b", "").strip()


def read_rows(path: Path, known: Sequence[str], *, least: int = 2) -> Iterator[tuple[int, Row]]:
    """Each row that is not empty, with its line. The header is the first line with the `least` of `known` columns."""
    with archives.reading(path):
        text = decode_text(archives.read_bytes(path, MOST_BYTES), path).removesuffix("\x1a")
    return _json_rows(text, path) if clean(text[:1000]).startswith("{") else _separated_rows(text, path, known, least)


def _json_rows(text: str, path: Path) -> Iterator[tuple[int, Row]]:
    for line, content in enumerate(io.StringIO(text), 1):
        if not (content := clean(content)):
            continue
        try:
            pairs = json.loads(content, object_pairs_hook=tuple)
            if not isinstance(pairs, tuple):
                raise ValueError
        except (ValueError, RecursionError):
            raise InputError(f"{path}, line {line}: this is not a JSON object. Put one on each line.") from None
        row = {column_name(key): "" if value is None else clean(str(value)) for key, value in pairs}
        if len(row) < len(pairs):
            raise InputError(f"{path}, line {line}: a key appears twice. Keep one.")
        yield line, row


def _separated_rows(text: str, path: Path, known: Sequence[str], least: int) -> Iterator[tuple[int, Row]]:
    lines = io.StringIO(text)
    above, separator, header = _find_header(lines, path, known, least)
    if twice := [name for name in (known if least > 1 else header) if name and header.count(name) > 1]:
        raise InputError(f"{path}, line {above}: the column {twice[0]} appears twice. Keep one.")
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), above + 1
    try:
        for cells in reader:
            cells = list(map(clean, cells))
            if any("\n" in cell and cell.count(separator) >= len(header) - 1 for cell in cells):
                raise csv.Error("a quotation mark is not closed, so it takes in the rows below")
            if any(cells[len(header) :]):
                raise csv.Error(f"it has {len(cells)} cells for {len(header)} columns")
            if any(cells) and list(map(column_name, cells)) != header:  # files joined end to end repeat it
                yield line, dict(itertools.zip_longest(header, cells[: len(header)], fillvalue=""))
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Mend that row.") from None


def _find_header(lines: Iterable[str], path: Path, known: Sequence[str], least: int) -> tuple[int, str, list[str]]:
    for line, content in enumerate(itertools.islice(lines, HEADER_WITHIN), 1):
        for separator in ",;\t|":
            start = content[:100_000].lstrip("\ufeff# ")
            cells = next(csv.reader([start], delimiter=separator, skipinitialspace=True), [])
            if len(set(names := list(map(column_name, cells))) & set(known)) >= least and len(names) > 1:
                return line, separator, names
    raise InputError(
        f"{path} holds neither episodes nor a label table. A table needs a header such as: {','.join(known[:6])}"
    )


def as_text(cell: str) -> str:
    """The inverse of the guard that `write_csv` puts on text."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        dump_csv(file, columns, rows)


def dump_csv(file: TextIO, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Text that a spreadsheet would take for a formula gets an apostrophe in front."""

    def guarded(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and FORMULA.match(value) else value

    csv.writer(file, lineterminator="\n").writerow(columns)
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows([guarded(row[column]) for column in columns] for row in rows)
