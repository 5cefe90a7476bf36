"""A comparison of two agents. Its folder is laid out as a run's, so the same page serves it, but it trains nothing.

Only the table `sides` says whose clip is whose, and only the result is read from it.
"""

import shlex
from dataclasses import asdict, dataclass
from pathlib import Path

from sqlite_utils import Database

from rlhp.storage.database import get_meta, insert, rows, set_meta

KEY = "comparison"


@dataclass(frozen=True)
class ComparedAgent:
    name: str  # its SOURCE, as it was typed
    place: str  # the same from any folder
    digest: str  # of its weights
    steps: int | None  # that it had trained, if rlhp trained it


@dataclass(frozen=True)
class ComparedAgents:
    first: ComparedAgent
    second: ComparedAgent
    stochastic: bool

    def arguments(self, folder: Path | str) -> list[str]:
        """Of the command that goes on with it."""
        return ["compare", str(folder), self.first.place, self.second.place]

    def command(self, folder: Path) -> str:
        return shlex.join(["rlhp", *self.arguments(folder)])


def store(db: Database, agents: ComparedAgents) -> None:
    set_meta(db, KEY, asdict(agents))


def stored(db: Database) -> ComparedAgents | None:
    """None in a run."""
    found = get_meta(db, KEY)
    return found and ComparedAgents(
        ComparedAgent(**found["first"]), ComparedAgent(**found["second"]), found["stochastic"]
    )


def agents(db: Database) -> ComparedAgents:
    """In a comparison."""
    found = stored(db)
    assert found
    return found


def note_sides(db: Database, query_id: int, *, first_is_left: bool) -> None:
    insert(db, "sides", query_id=query_id, first_is_left=first_is_left)


def sides(db: Database) -> list[dict[str, int]]:
    return rows(db, "SELECT * FROM sides WHERE query_id IN (SELECT query_id FROM labels)")


def outcomes(db: Database) -> list[tuple[int, str, float]]:
    """Each answer's query and labeler, with 1 if the first agent won, 0 if it lost, and 0.5 for a tie."""
    sql = """SELECT query_id, labeler, CASE WHEN first_is_left THEN p_left ELSE 1 - p_left END
             FROM training_labels JOIN sides USING (query_id) ORDER BY labeler"""
    return db.execute(sql).fetchall()
