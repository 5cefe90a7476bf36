"""Leases keep two tabs off one pair. They expire, so a closed tab holds nothing for long."""

import time
from collections.abc import Callable, Container, Sequence
from itertools import islice

from sqlite_utils import Database

from rlhp.storage.database import insert, scalar, transaction
from rlhp.storage.queries import Query

LEASE_SECONDS = 30.0


def hold(
    db: Database,
    labeler: str,
    tab: str,
    *,
    keep: Sequence[int],
    count: int,
    is_ready: Callable[[Query], bool],
    now: float | None = None,
) -> list[Query]:
    """Renew the tab's leases on `keep`, free its others, and lease more, up to `count` in all.

    Returns what the tab now holds, `keep` first. A query that was answered or taken meanwhile is left out.
    """
    now = time.time() if now is None else now
    marks = ", ".join(str(int(query_id)) for query_id in keep)
    available = """answers < wanted
        AND NOT EXISTS (SELECT 1 FROM leases WHERE query_id = queries.id AND tab != :tab AND expires_at > :now)
        AND id NOT IN (SELECT query_id FROM holds WHERE expires_at > :now AND query_id)
        AND NOT EXISTS (SELECT 1 FROM labels WHERE query_id = queries.id AND coalesce(corrects, labeler) = :labeler
                        AND retracted_at IS NULL)"""
    select = f"SELECT id, left_clip, right_clip FROM queries WHERE {available}"
    who = {"tab": tab, "labeler": labeler, "now": now}

    def ready(answers: int, but: Container[int], most: int) -> list[Query]:
        """This runs under the write lock, so it looks at no more files than it must."""
        found = db.execute(f"{select} AND answers = {answers} ORDER BY id LIMIT 64", who).fetchall() if most else []
        return list(islice(filter(is_ready, (Query(*row) for row in found if row[0] not in but)), most))

    def choose() -> list[Query]:
        kept = {row[0]: Query(*row) for row in db.execute(f"{select} AND id IN ({marks})", who).fetchall()}
        held = [kept[query_id] for query_id in dict.fromkeys(keep) if query_id in kept][:count]
        # Second opinions take every other turn: a backlog of them must not starve the trainer of new pairs.
        offers = [ready(answers, kept, count - len(held)) for answers in (1, 0)]
        turn = scalar(db, "SELECT labels + skips FROM totals")
        while len(held) < count and any(offers):
            first = (turn + len(held)) % 2
            held.append((offers[first] or offers[1 - first]).pop(0))
        return held

    # Most polls change nothing, and need not write.
    held = choose()
    current = db.execute("SELECT query_id, expires_at FROM leases WHERE tab = ?", [tab]).fetchall()
    if {query.id for query in held} == {query_id for query_id, _ in current} and all(
        expires > now + LEASE_SECONDS * 0.8 for _, expires in current
    ):
        return held
    locked = db.conn.in_transaction
    with transaction(db):
        held = held if locked else choose()
        db.table("leases").delete_where("tab = ? OR expires_at <= ?", [tab, now])
        for query in held:
            insert(db, "leases", query_id=query.id, labeler=labeler, tab=tab, expires_at=now + LEASE_SECONDS)
    return held


def open_tabs(db: Database) -> int:
    """The tabs that hold a pair."""
    return int(scalar(db, "SELECT count(DISTINCT tab) FROM leases WHERE expires_at > ?", [time.time()]))


def held_elsewhere(db: Database, tab: str) -> int:
    return int(scalar(db, "SELECT count(*) FROM leases WHERE tab != ? AND expires_at > ?", [tab, time.time()]))
