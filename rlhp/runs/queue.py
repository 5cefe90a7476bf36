"""How many pairs should be waiting: enough that nobody waits for one, and no more than the budget."""

from sqlite_utils import Database

from rlhp.storage import labels, leases, queries

PAIRS_PER_LABELER = 3  # one on screen, one preloaded, one being filmed


def pairs_to_add(db: Database, *, budget: int, wanted_soon: int | None = None) -> int:
    """With `wanted_soon`, the labels run ahead of that number by no more than the queue holds."""
    depth = PAIRS_PER_LABELER * max(leases.open_tabs(db), 1)
    limit = budget if wanted_soon is None else min(wanted_soon + depth, budget)
    waiting = len(queries.pending(db))  # counted first, so that an answer that lands in between never over-asks
    return max(min(depth, limit - labels.totals(db)[0]) - waiting, 0)
