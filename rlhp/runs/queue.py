"""How many pairs should be waiting: enough that nobody waits for one, and no more than the budget."""

from sqlite_utils import Database

from rlhp.config.derived import is_study
from rlhp.config.schema import Config
from rlhp.storage import labels, leases, participants, queries, study_pairs

PAIRS_PER_LABELER = 3  # one on screen, one preloaded, one being filmed
FOR_NEWCOMERS, PER_PARTICIPANT = 12, 3  # pairs that nobody has begun. benchmarks/crowd.py holds them


def pairs_to_add(db: Database, config: Config, *, wanted_soon: int | None = None) -> int:
    """With `wanted_soon`, the labels run ahead of that number by no more than the queue holds. A study's may: its
    participants are paid for their time."""
    budget, study = config.labels, config.study
    if is_study(config):
        found = study_pairs.open_pairs(db, study)
        ready = sum(one.free - one.held == study.raters for one in found)
        wanted = FOR_NEWCOMERS + PER_PARTICIPANT * len(participants.present(db)) - ready
        return max(min(wanted, -(-study_pairs.unplanned(db, study, found, budget=budget) // study.raters)), 0)
    depth = PAIRS_PER_LABELER * max(leases.open_tabs(db), 1)
    limit = budget if wanted_soon is None else min(wanted_soon + depth, budget)
    waiting = len(queries.pending(db))  # counted first, so that an answer that lands in between never over-asks
    return max(min(depth, limit - labels.totals(db)[0]) - waiting, 0)
