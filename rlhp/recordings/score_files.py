"""A ranking as what training reads: each episode's score, each step's reward, and the episodes to drop."""

import json
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlhp.exchange.tables import write_csv
from rlhp.storage.catalog import Dataset
from rlhp.storage.ranking import Ranked

SCORES, REWARDS = "scores", "rewards"
DROP_LIST, EXCLUDED, DROP_SCRIPT = "drop.txt", "exclude_episodes.txt", "drop-worst.sh"


def row_of(one: Ranked) -> dict[str, Any]:
    return {"episode": one.name} | {
        key: getattr(one, key) for key in ("score", "std", "steps", "task", "compared", "drop")
    }


def write_scores(into: Path, ranked: Sequence[Ranked], datasets: Sequence[Dataset]) -> None:
    rows = list(map(row_of, ranked))
    _write_both(into / SCORES, {key: [row[key] for row in rows] for key in rows[0]} | {"episode": _names(ranked)})
    script = f"#!/bin/sh\nset -e\n{commands}\n" if (commands := drop_commands(datasets, ranked, in_script=True)) else ""
    for name, text in {
        DROP_LIST: drop_list(ranked),
        EXCLUDED: exclusions(datasets, ranked),
        DROP_SCRIPT: script,
    }.items():
        if text:
            (into / name).write_text(text, encoding="utf-8", errors="surrogateescape")


def write_rewards(
    into: Path, ranked: Sequence[Ranked], rewards: Iterable[np.ndarray], indices: Sequence[np.ndarray]
) -> None:
    """`indices` are LeRobot's own numbers of each episode's frames, where it has them."""
    columns = {
        "episode": np.repeat(np.array(_names(ranked), object), [one.steps for one in ranked]),
        "step": np.concatenate([np.arange(one.steps) for one in ranked]),
        "reward": np.concatenate(list(rewards)),
    }
    if all(map(len, indices)):
        columns["index"] = np.concatenate(indices).astype(int)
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


def drop_list(ranked: Sequence[Ranked]) -> str:
    """A name on each line. One with a line break in it would be read as two, so it is written as in JSON."""
    names = (str(one.name) for one in ranked if one.drop)
    return "".join(f"{name if name.splitlines() == [name] else json.dumps(name)}\n" for name in names)


def _dropped(datasets: Sequence[Dataset], ranked: Sequence[Ranked]) -> list[tuple[Dataset, str]]:
    """Each LeRobot data set that has episodes to drop, with the list of their indices."""
    keys, sets = {one.key for one in ranked if one.drop}, (one for one in datasets if one.kind == "lerobot")
    found = ((dataset, sorted(int(one.name) for one in dataset.episodes if one.key in keys)) for dataset in sets)
    return [(dataset, str(indices).replace(" ", "")) for dataset, indices in found if indices]


def exclusions(datasets: Sequence[Dataset], ranked: Sequence[Ranked]) -> str:
    """A flag for `lerobot-train`. With several data sets there is one for each, after its folder's name."""
    several = sum(one.kind == "lerobot" for one in datasets) > 1
    return "".join(
        f"{Path(dataset.root).name}: " * several + f"--dataset.exclude_episodes={indices}\n"
        for dataset, indices in _dropped(datasets, ranked)
    )


def drop_commands(datasets: Sequence[Dataset], ranked: Sequence[Ranked], *, in_script: bool = False) -> str:
    """Each writes a new data set, and leaves the original alone. Without --root, LeRobot opens a copy of its own."""
    commands = []
    for number, (dataset, indices) in enumerate(_dropped(datasets, ranked), 1):
        repo = dataset.repo or "local/" + re.sub(r"[^\w.-]", "_", Path(dataset.root).name, flags=re.ASCII)
        lines, root = [], shlex.quote(dataset.root)
        if dataset.version != "v3.0":
            lines += [f"# It is {dataset.version}. LeRobot edits only v3.0, and says how to convert it."]
        if in_script:
            lines, root = [*lines, f"ranked={root}"], f'"${{{number}:-$ranked}}"'
        words = "lerobot-edit-dataset", f"--repo_id {shlex.quote(repo)}", f"--root {root}"
        operation = "--operation.type delete_episodes", f'--operation.episode_indices "{indices}"'
        commands += [*lines, " \\\n    ".join([*words, f"--new_repo_id {shlex.quote(f'{repo}_kept')}", *operation])]
    return "\n".join(commands)
