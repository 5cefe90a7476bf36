"""`reward.terms` of recorded episodes: from an imported table, or else from an episode's own file."""

from collections.abc import Sequence

import numpy as np
from sqlite_utils import Database

from rlhp.errors import InputError
from rlhp.exchange.tables import column_name
from rlhp.recordings.recorded import Entry, Recorded
from rlhp.storage import features
from rlhp.storage.features import FROM_COLUMN, FROM_TABLE, FrameFeatures
from rlhp.types import Clip


def terms_of(db: Database, recorded: Recorded, entry: Entry, names: Sequence[str], *, keep: bool = True) -> np.ndarray:
    """(steps, names). With `keep`, the run stores them, so that its labels outlive the data set."""
    key, steps, found = entry.episode.key, entry.episode.steps, []
    tabled, kept = (features.load(db, key, source) if names else {} for source in (FROM_TABLE, FROM_COLUMN))
    for name in names:
        if stored := tabled.get(column_name(name)):
            values = stored.values[:, 0]
        elif (own := recorded.own_term(db, entry, name)) is not None:
            values = own
            if keep and not (name in kept and np.array_equal(kept[name].values[:, 0], own)):
                features.store(db, key, FROM_COLUMN, {name: FrameFeatures(np.arange(steps), own[:, None])})
        else:
            values = kept[name].values[:, 0] if name in kept else np.full(steps, np.nan)
        if not np.isfinite(values).all():
            raise InputError(
                f"reward.terms has {name!r}, but episode {entry.name} does not have that as a finite number for each "
                "step. Name a column of the data set, an array of the episode file or one of Minari's infos, or import "
                "a table with a column episode and one for each term."
            )
        found.append(values)
    return np.array(found, np.float32).reshape(len(names), steps).T


def terms_of_clip(db: Database, clip: Clip, names: Sequence[str]) -> np.ndarray | None:
    """Of a labelled clip whose episode the run does not list. None if it lacks one."""
    key, start = (clip.excerpt.episode, clip.excerpt.start) if clip.excerpt else ("", 0)
    tabled, kept, found = features.load(db, key, FROM_TABLE), features.load(db, key, FROM_COLUMN), []
    for name in names:
        stored = tabled.get(column_name(name)) or kept.get(name)
        if (values := stored.values[start : start + len(clip), 0] if stored else clip.terms.get(name)) is None:
            return None
        found.append(values)
    return np.array(found, np.float32).reshape(len(names), len(clip)).T
