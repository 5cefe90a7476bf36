"""`rlhp explain`: what a run's newest reward pays for, and whether the run has worked."""

from collections.abc import Mapping
from typing import Any

from sqlite_utils import Database

from rlhp.config.merging import named_in, updated
from rlhp.config.rules import is_python_object, traits
from rlhp.config.schema import REFITTING
from rlhp.errors import InputError
from rlhp.findings import Finding
from rlhp.kinds import kind_of
from rlhp.recordings import scoring
from rlhp.recordings.command import can_be_ranked
from rlhp.runs import settings as stored_settings
from rlhp.storage import explanation, labels, marks
from rlhp.storage.explanation import Explanation
from rlhp.storage.folder import RunFolder
from rlhp.teaching.reading import require_readable_in
from rlhp.types import PathLike, Track, untracked

SETTABLE = ("observation_names", *REFITTING)


def as_json(found: Explanation, findings: list[Finding]) -> dict[str, Any]:
    terms = [{key: getattr(one, key) for key in ("name", "weight", "low", "high", "share")} for one in found.terms]
    return {"terms": terms, "unexplained": found.unexplained, "findings": [one.as_json() for one in findings]}


def explain(
    run: PathLike, settings: Mapping[str, Any], *, track: Track = untracked
) -> tuple[Explanation, list[Finding]]:
    """`settings` are stored. It is safe beside a page or a trainer."""
    folder = RunFolder.open(run)
    with folder.connect() as db:
        if kind_of(db, config := folder.read_config()).name == "recordings" and can_be_ranked(folder, config):
            scoring.score(run, settings, track=track)
        else:
            _bring_up_to_date(folder, db, settings)
        found, config = explanation.stored(db), folder.read_config()
        return found or Explanation([], 1), kind_of(db, config).findings(db, config)


def _bring_up_to_date(folder: RunFolder, db: Database, settings: Mapping[str, Any]) -> None:
    config = updated(folder.read_config(), settings)
    if other := [key for key in named_in(settings) if key not in SETTABLE]:
        raise InputError(f"Here you can set {', '.join(SETTABLE)}. Set {other[0]} with rlhp train.")
    if not traits(config).takes_labels:
        raise InputError(f"This run's algorithm is {config.algorithm}, so it has no reward that labels taught.")
    if not (labels.totals(db)[0] or marks.training_ids(db)):
        raise InputError(
            f"{folder.path} has no labels yet, and so no reward. Give some with rlhp train, or use rlhp import."
        )
    require_readable_in(db, config)
    if settings:
        stored_settings.edit(folder, db, settings)
    if explanation.is_current(db, config):
        return
    if is_python_object(config.reward.kind):
        if explanation.stored(db) is None:
            raise InputError(
                f"This run's reward model, {config.reward.kind}, came from Python. Call rlhp.train on it again first."
            )
        return
    from rlhp.commands import fitting  # loads torch

    fitting.explain_newest(folder, db, config)
