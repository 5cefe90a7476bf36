"""Whether a run has more to do: the one answer for the trainer, `status` and the page.

Each round records what it learned from. The step budget grows for whatever has changed since.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from sqlite_utils import Database

from rlhp.config.derived import rollout_steps, uses
from rlhp.config.merging import flatten
from rlhp.config.schema import RULES, Config
from rlhp.storage import labels, marks, rounds
from rlhp.storage.basis import Basis, Growth, growth, store_growth, stored_basis

# How much the step budget grows for a change. For labels, it is the share of them that is new.
LEAST_SHARE = 0.25  # what the schedule leaves after the last label
NEW_PROBLEM_SHARE = 0.5  # for another reward model, or another environment
MARKS_SHARE = 0.5  # benchmarks/marks.py holds it
DEFAULTS = flatten(Config())


@dataclass(frozen=True)
class Outstanding:
    labels: int  # still to ask for
    steps: int  # still to train, of the budget
    changes: str | None = None  # what the agent has not learned from, as a clause
    share: float = 0  # how much that is, from 0 to 1
    more_steps: int = 0  # by which the budget must grow for that

    def __bool__(self) -> bool:
        return bool(self.labels or self.steps or self.more_steps)


def basis_of(config: Config, outcomes: list[int], marked: Sequence[int] = (), *, asking: bool) -> Basis:
    return Basis(outcomes, max(len(outcomes), config.labels if asking else 0), flatten(config), list(marked))


def _training_set(db: Database, config: Config) -> list[labels.Preference]:
    return labels.training_set(db) if uses(config, "labels") else []


def changed_settings(basis: Basis, config: Config) -> list[str]:
    return [key for key, value in flatten(config).items() if basis.settings.get(key, DEFAULTS[key]) != value]


def outstanding(db: Database, config: Config, *, asking: bool) -> Outstanding:
    before = before_needless_growth(db, config, asking=asking)
    return _outstanding(db, config.model_copy(update={"steps": before.steps}) if before else config, asking=asking)


def _outstanding(db: Database, config: Config, *, asking: bool) -> Outstanding:
    last, basis = rounds.last_round(db), stored_basis(db, config)
    wanted = max(config.labels - labels.totals(db)[0], 0) if asking else 0
    if last is None or basis is None:
        return Outstanding(wanted, config.steps)
    left = max(config.steps - last.steps, 0)
    found = _changes(basis, config, [one.outcome for one in _training_set(db, config)], wanted, spent=not left)
    if uses(config, "labels") and marks.training_ids(db) != basis.marks:
        found.append((MARKS_SHARE, "marks have been made or retracted"))
    share, changes = max((share for share, _ in found), default=0), ", and ".join(clause for _, clause in found) or None
    if not changes or (left and config.steps != basis.settings["steps"]):  # a budget that came with the change stands
        return Outstanding(wanted, left, changes, share)
    rollout = rollout_steps(config)
    needed = math.ceil(max(share, LEAST_SHARE) * chosen_steps(db, config) / rollout) * rollout
    return Outstanding(wanted, left, changes, share, max(last.steps + needed - config.steps, 0))


def _changes(basis: Basis, config: Config, now: list[int], wanted: int, *, spent: bool) -> list[tuple[float, str]]:
    """Each change to the labels and the settings, with its share. With the steps `spent`, any change counts."""
    found: list[tuple[float, str]] = []
    gone, total = (Counter(basis.labels) - Counter(now)).total(), len(now) + wanted
    added = total - (len(basis.labels) if spent else basis.planned)
    if uses(config, "labels") and (gone or added > 0):
        more = "there are more labels to give" if wanted else "there are more labels"
        clause = "labels have been changed or left out" if gone else more
        found.append((max(gone, added) / max(total, len(basis.labels)), clause))
    for key in changed_settings(basis, config):
        if uses(config, key) and RULES[key].applies in ("new problem", "refits"):
            found.append((NEW_PROBLEM_SHARE, f"{key} has changed"))
        elif uses(config, key) and RULES[key].applies == "retrains" and spent:
            found.append((LEAST_SHARE, f"{key} has changed"))
    return found


def chosen_steps(db: Database, config: Config) -> int:
    """So that one growth does not enlarge the next."""
    return grown.chosen if (grown := growth(db, config)) else config.steps


def note_growth(db: Database, config: Config, work: Outstanding) -> Growth:
    last = rounds.last_round(db)
    assert last  # before the first round, nothing can have changed
    earlier = growth(db, config)
    before = earlier.steps_before if earlier and earlier.after_round == last.number else config.steps
    grown = Growth(chosen_steps(db, config), config.steps + work.more_steps, before, last.number)
    store_growth(db, grown)
    return grown


def before_needless_growth(db: Database, config: Config, *, asking: bool) -> Growth | None:
    """The budget as it was, if it has grown for a change that was undone before the agent trained on it."""
    grown, last = growth(db, config), rounds.last_round(db)
    if grown is None or last is None or grown.after_round != last.number:
        return None
    if _outstanding(db, config.model_copy(update={"steps": grown.steps_before}), asking=asking).changes:
        return None
    return Growth(grown.chosen, grown.steps_before)
