"""Weigh a run's labels by their labelers' reliability. A weight is the share of someone's labels that is fitted."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from sqlite_utils import Database

from rlhp import reliability
from rlhp.reliability import Reliability
from rlhp.storage import identity, participants
from rlhp.storage.labels import Preference

MOST_ANSWERS = 10_000  # the latest


def reliabilities(
    db: Database, given: Sequence[Preference], differences: Callable[[], np.ndarray] | None = None
) -> dict[str, Reliability]:
    """Nothing, with one labeler. `differences` gives (labels, features). Without, only shared pairs and checks tell."""
    names = list(dict.fromkeys(one.labeler for one in given))
    if len(names) < 2:
        return {}
    numbers, checks = {name: at for at, name in enumerate(names)}, participants.checks(db)
    answers = reliability.Answers(
        np.array([numbers[one.labeler] for one in given]),
        np.unique([one.query_id for one in given], return_inverse=True)[1],
        np.array([2 * one.p_left - 1 for one in given]),
        differences() if differences else np.empty((len(given), 0)),
    )
    found = reliability.estimate(
        answers[np.flatnonzero(answers.signs)[-MOST_ANSWERS:]],
        np.array([checks.get(name, (0, 0)) for name in names]),
        np.array([identity.is_owner(db, name) for name in names]),
    )
    return dict(zip(names, found, strict=True))


def to_fit(given: Sequence[Preference], found: dict[str, Reliability]) -> list[bool]:
    """For each label, whether it is fitted. Those of one labeler are taken at even intervals."""
    seen, kept = Counter[str](), []
    for one in given:
        weight, seen[one.labeler] = found[one.labeler].weight if found else 1, seen[one.labeler] + 1
        kept.append(math.floor(seen[one.labeler] * weight) > math.floor((seen[one.labeler] - 1) * weight))
    return kept if any(kept) else [True] * len(kept)
