"""A table of terms for recorded episodes: a row for each step of an episode, or one for the whole of it."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rlhp.errors import InputError, some
from rlhp.exchange import tables
from rlhp.exchange.label_tables import COLUMNS, Loaders, episode_in, number_in
from rlhp.storage.features import FROM_TABLE, FeatureRow, FrameFeatures

EPISODE = ("episode", "episode_index", "video", "file")
STEP = ("step", "frame", "frame_index")
MOST_COLUMNS = 1000
log = logging.getLogger(__name__)


def holds_terms(path: Path) -> bool:
    """If it is neither this nor a label table, it is left for the reader of those to explain."""
    try:
        first = next(tables.read_rows(path, (*EPISODE, *COLUMNS), least=1), (0, {}))[1]
    except InputError:
        return False
    return any(one in first for one in EPISODE) and not any(one.startswith(("left_", "right_")) for one in first)


def read_terms(path: Path, episodes: Loaders) -> Iterator[FeatureRow]:
    rows = list(tables.read_rows(path, EPISODE, least=1))
    header = rows[0][1]
    episode, step = (next((one for one in some_names if one in header), None) for some_names in (EPISODE, STEP))
    others = [name for name in header if name and name not in (*EPISODE, *STEP)]
    names = [name for name in others if any(number_in(row.get(name, "")) is not None for _, row in rows)]
    if not 0 < len(names) <= MOST_COLUMNS:
        raise InputError(f"{path} has {len(names):,} columns of numbers. A table of terms has 1 to {MOST_COLUMNS:,}.")
    if passed := [name for name in others if name not in names]:
        log.warning("In %s, these columns have no numbers, and are not read: %s.", path, some(passed))
    by_episode: dict[tuple[str, int], list[list[float]]] = defaultdict(list)
    known: dict[str, tuple[str, int]] = {}  # each name's key and steps
    for line, row in rows:
        try:
            if (name := row.get(episode or "", "")) not in known:
                clip = episode_in(row, episode or "", episodes)()
                known[name] = clip.excerpt.episode if clip.excerpt else "", len(clip)
            by_episode[known[name]].append([_cell(row, step) if step else line, *(_cell(row, one) for one in names)])
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}.") from None
    for name, (key, steps) in known.items():
        values = np.array(sorted(by_episode[key, steps]))
        if len(set(values[:, 0])) < len(values):
            raise InputError(f"In {path}, episode {name} has the same {step} twice. Keep one row for each.")
        for column, own in zip(names, values[:, 1:].T, strict=True):
            yield key, FROM_TABLE, column, FrameFeatures(np.arange(steps), _spread(own, steps)).packed()


def _cell(row: tables.Row, column: str) -> float:
    if (number := number_in(row.get(column, ""))) is None or abs(number) > 1e30:
        raise ValueError(f"{column} is {row.get(column, '')[:40]!r}, but must be a number. Write 0 where it is none")
    return number


def _spread(values: np.ndarray, steps: int) -> np.ndarray:
    """(steps, 1), with the same sum. A video may have fewer frames than its simulator had steps."""
    running = np.interp(np.linspace(0, len(values), steps + 1), np.arange(len(values) + 1), [0, *values.cumsum()])
    return np.diff(running).astype(np.float32)[:, None]
