"""An export's table of marks."""

from collections.abc import Container, Sequence
from pathlib import Path

from rlhp.errors import InputError
from rlhp.exchange import tables
from rlhp.exchange.dates import written_time
from rlhp.exchange.label_tables import MOST_ROWS, NOBODY, Loaders, episode_in, is_set, time_in, whole_number
from rlhp.storage.history import SAME_MOMENT, Decision
from rlhp.storage.identity import clean_name
from rlhp.storage.marks import Mark, stretch_problem
from rlhp.storage.transfer import Marked

NEEDED = ("clip", "start", "stop", "verdict", "created_at")
COLUMNS = (*NEEDED, "labeler", "excluded", "retracted", "decided_by", "decided_at")


def write_marks(path: Path, marked: Sequence[Mark], excluded: Container[str]) -> None:
    """Retracted ones too, so that a run which has them learns of it."""

    def row(mark: Mark) -> dict[str, object]:
        last = mark.decisions[-1] if mark.decisions else None
        flags = {"excluded": int(mark.labeler in excluded), "retracted": int(mark.retracted)}
        times = {"created_at": written_time(mark.created_at), "decided_at": last and written_time(last.at)}
        return vars(mark) | flags | times | {"verdict": mark.verdict, "decided_by": last and last.by}

    tables.write_csv(path, COLUMNS, map(row, marked))


def read_marks(path: Path, clips: Loaders) -> tuple[list[Marked], set[str]]:
    """And those of their makers who are left out of training."""
    found, excluded = list[Marked](), set[str]()
    for line, row in tables.read_rows(path, COLUMNS):
        if len(found) >= MOST_ROWS:
            raise InputError(f"{path} has more rows than the limit of {MOST_ROWS:,}.")
        try:
            found.append(_marked(row, clips))
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}.") from None
        excluded |= {found[-1].mark.labeler} if is_set(row, "excluded") else set()
    return found, excluded


def _marked(row: tables.Row, clips: Loaders) -> Marked:
    if missing := [column for column in NEEDED if column not in row]:
        raise ValueError(f"there is no column {missing[0]}. Marks need {', '.join(NEEDED)}")
    load, start, stop = episode_in(row, "clip", clips), whole_number(row, "start"), whole_number(row, "stop")
    if problem := stretch_problem(start, stop, len(load())):
        raise ValueError(problem)
    if (verdict := row["verdict"].lower()) not in ("good", "bad"):
        raise ValueError(f"verdict is {verdict[:40]!r}, but must be good or bad")
    if (created_at := time_in(row, "created_at")) is None:  # a mark is known again by it
        raise ValueError("created_at is empty, but must be a time, such as 2026-03-14T10:00")
    name, by = (clean_name(tables.as_text(row.get(key, ""))) for key in ("labeler", "decided_by"))
    decided_at, retracted = time_in(row, "decided_at"), is_set(row, "retracted")
    last = Decision(not retracted, by or None, decided_at or created_at + 2 * SAME_MOMENT)
    decisions = (last,) if decided_at or retracted else ()
    return Marked(load, Mark(0, start, stop, verdict == "good", name or NOBODY, created_at, decisions))
