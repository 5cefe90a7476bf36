"""A ranking as files: each episode's score, each step's reward, and the command that drops the worst in LeRobot."""

import json
import math
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlhp.exchange.tables import write_csv
from rlhp.storage.catalog import Dataset
from rlhp.storage.ranking import Ranked

SCORES, REWARDS, DROP = "scores", "rewards", "drop-worst.sh"
DROPPED_SHARE = 0.1


def usual_count(episodes: int) -> int:
    return math.ceil(DROPPED_SHARE * episodes)


def write_scores(into: Path, ranked: Sequence[Ranked], datasets: Sequence[Dataset]) -> None:
    columns = {key: [getattr(one, key) for one in ranked] for key in ("score", "std", "steps", "task")}
    _write_both(into / SCORES, {"episode": _names(ranked)} | columns)
    if commands := drop_commands(datasets, ranked[: usual_count(len(ranked))], with_roots=False):
        (into / DROP).write_text(
            f"#!/bin/sh\n# The worst tenth. scores.csv has the others, in order.\nset -e\n{commands}\n"
        )


def write_rewards(into: Path, ranked: Sequence[Ranked], rewards: Iterable[tuple[str, np.ndarray]]) -> None:
    names, found = dict(zip((one.key for one in ranked), _names(ranked), strict=True)), dict(rewards)
    columns = {
        "episode": np.repeat(np.array([names[key] for key in found], object), list(map(len, found.values()))),
        "step": np.concatenate([np.arange(len(one)) for one in found.values()]),
        "reward": np.concatenate(list(found.values())),
    }
    _write_both(into / REWARDS, columns)


def _names(ranked: Sequence[Ranked]) -> list[Any]:
    """A column has one type."""
    numbers = all(isinstance(one.name, int) for one in ranked)
    return [one.name if numbers else str(one.name) for one in ranked]


def _write_both(stem: Path, columns: Mapping[str, Any]) -> None:
    import pyarrow.parquet

    pyarrow.parquet.write_table(table := pyarrow.table(dict(columns)), stem.with_suffix(".parquet"))
    rows = (row for batch in table.to_batches(2**16) for row in batch.to_pylist())
    write_csv(stem.with_suffix(".csv"), list(columns), rows)


def drop_commands(datasets: Sequence[Dataset], worst: Sequence[Ranked], *, with_roots: bool) -> str:
    """Each writes a new data set, and leaves its original alone. Without roots, the script's arguments give them."""
    keys, commands = {one.key for one in worst}, list[str]()
    for dataset in (one for one in datasets if one.kind == "lerobot"):
        if not (indices := sorted(int(one.name) for one in dataset.episodes if one.key in keys)):
            continue
        name = re.sub(r"[^\w.-]", "_", Path(dataset.root).name, flags=re.ASCII)
        repo = dataset.repo or f"local/{name}"
        root = shlex.quote(dataset.root) if with_roots else f'"${{{len(commands) + 1}:?give the folder of {name}}}"'
        source = [f"--repo_id {shlex.quote(repo)}", *([] if dataset.repo else [f"--root {root}"])]
        operation = "--operation.type delete_episodes", f'--operation.episode_indices "{json.dumps(indices)}"'
        words = "lerobot-edit-dataset", *source, f"--new_repo_id {shlex.quote(f'{repo}_kept')}", *operation
        note = f"# It is {dataset.version}. LeRobot edits only v3.0, and says how to convert it.\n"
        commands.append(("" if dataset.version == "v3.0" else note) + " \\\n    ".join(words))
    return "\n".join(commands)
