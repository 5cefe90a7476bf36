"""An export's folder: writing the data files, and opening one. docs/formats.md describes each file."""

import contextlib
import functools
import json
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter
from sqlite_utils import Database

from rlhp.envs import spaces
from rlhp.errors import InputError
from rlhp.exchange import archives
from rlhp.exchange.dates import written_time
from rlhp.exchange.episodes import write_episodes
from rlhp.exchange.label_tables import WINDOWS
from rlhp.exchange.mark_tables import write_marks
from rlhp.exchange.pseudonyms import OWN_NAMES, Names
from rlhp.exchange.tables import write_csv
from rlhp.storage import (
    catalog,
    clips,
    environment,
    episodes,
    features,
    files,
    marks,
    participants,
    rounds,
    team,
    transfer,
    verdicts,
)
from rlhp.storage.features import FeatureRow
from rlhp.storage.history import Label
from rlhp.storage.upgrades.settings import stored_settings
from rlhp.storage.verdicts import Verdict
from rlhp.types import Episodes, LazyList

FORMAT = 3
MANIFEST, CONFIG, CARD = "rlhp.json", "config.toml", "README.md"
POLICY, PLAIN_POLICY, REWARD = "policy.safetensors", "policy_sb3.zip", "reward.safetensors"
LABELS, HISTORY, CLIPS, METRICS = "labels.csv", "history.json", "clips.npz", "metrics.csv"
FEATURES, MARKS, VERDICTS = "features.npz", "marks.csv", "verdicts.json"
LABEL_COLUMNS = (
    "label_id query_id left_clip right_clip choice p_left labeler created_at seconds excluded corrects swapped"
)
METRIC_COLUMNS = "round steps labels learned_return true_return"
Named = Mapping[str, catalog.Known]  # recorded episodes, by their keys


@dataclass(frozen=True)
class History:
    """An entry of history.json, which holds those that are more than one untouched answer."""

    left_clip: int
    right_clip: int
    labels: tuple[Label, ...]


HISTORIES, ALL_VERDICTS = TypeAdapter(list[History]), TypeAdapter(list[Verdict])


def is_export(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def require_unzipped(path: Path) -> None:
    """The studio's download is a zip. One that cannot be listed is left for its reader to explain."""
    names = set[str]()
    if path.suffix.lower() == ".zip":
        with (
            contextlib.suppress(OSError, ValueError, RuntimeError, zipfile.BadZipFile),
            zipfile.ZipFile(path) as zipped,
        ):
            names = {name.rpartition("/")[2] for name in zipped.namelist()}
    if {MANIFEST, CONFIG} <= names:
        raise InputError(f"{path.name} is an export in a zip. Unzip it, and give the folder that it holds.")


@dataclass(frozen=True)
class Export:
    path: Path
    names: list[str]
    labels: int
    spaces: environment.Spaces | None
    run: str
    is_anonymous: bool

    @classmethod
    def open(cls, path: Path) -> Self:
        with archives.reading(path / MANIFEST):
            about = json.loads(archives.read_bytes(path / MANIFEST, 10**8))
            if about["format"] > FORMAT:
                raise InputError(f"{path} was exported by a newer rlhp. Upgrade rlhp to open it.")
            for space in about["spaces"] or ():
                spaces.from_json(space)
            env_spaces = about["spaces"] and environment.Spaces(about["spaces"], about["spaces_inferred"])
            names = [Path(name).name for name in about["files"]]
            return cls(path, names, int(about["labels"]), env_spaces, about["run"], bool(about.get("anonymous")))

    @property
    def episode_files(self) -> list[Path]:
        return [self.path / name for name in self.names if name.startswith("episodes")]

    def histories(self) -> list[History]:
        if HISTORY not in self.names:
            return []
        with archives.reading(self.path / HISTORY):
            return HISTORIES.validate_json(archives.read_bytes(self.path / HISTORY, 10**8))

    def verdicts(self) -> list[Verdict]:
        if VERDICTS not in self.names:
            return []
        with archives.reading(self.path / VERDICTS):
            return ALL_VERDICTS.validate_json(archives.read_bytes(self.path / VERDICTS, 10**8))

    def features(self) -> list[FeatureRow]:
        if FEATURES not in self.names:
            return []
        rows = []
        with archives.reading(path := self.path / FEATURES), archives.open_zip(path, path) as archive:
            for at, (episode, encoder, camera) in enumerate(
                archives.ArrayReader(archive, "names", path).whole().tolist()
            ):
                keys = "frames", "values", *["lasts"] * (f"{at}/lasts.npy" in archive.NameToInfo)
                arrays = {key: archives.ArrayReader(archive, f"{at}/{key}", path).whole() for key in keys}
                if arrays["values"].ndim != 2 or len({len(one) for one in arrays.values()}) > 1:
                    raise ValueError("its arrays differ in length")
                rows.append((str(episode), str(encoder), str(camera), clips.pack(arrays)))
        return rows

    def settings(self) -> dict[str, Any]:
        return stored_settings(self.path / CONFIG)


@contextlib.contextmanager
def assembling(target: Path, run: str, *, anonymous: bool = False) -> Iterator[Path]:
    """Yield a scratch folder, whose files then take the place of an earlier export's. Others there are kept."""
    export = Export.open(target) if is_export(target) else None
    if export and export.run != run:
        raise InputError(f"{target} is an export of another run. Give a new folder's name.")
    if export and export.is_anonymous and not anonymous:
        raise InputError(
            f"{target} is an anonymous export, and this one would put the names back. "
            "Add --anonymous, or give a new folder's name."
        )
    earlier = export.names if export else []
    if (
        not earlier
        and target.exists()
        and (target.is_file() or any(not one.name.startswith(".") for one in target.iterdir()))
    ):
        raise InputError(f"{target} is neither empty nor an earlier export. Give a new folder's name.")
    files.with_folders(target)
    if target.exists():
        files.remove_orphans(target.parent)  # where a first export was assembled
    with files.scratch_folder(target if target.exists() else target.parent) as scratch:
        yield Path(scratch)
        made = {path.name for path in Path(scratch).iterdir()} - {MANIFEST}
        if theirs := sorted(name for name in made - set(earlier) if os.path.lexists(target / name)):
            raise InputError(
                f"{target / theirs[0]} is not from an earlier export, so it was not written over. "
                "Move it away, or give a new folder's name."
            )
        target.mkdir(exist_ok=True)
        for name in set(earlier) - made - {MANIFEST}:
            (target / name).unlink(missing_ok=True)
        for name in [MANIFEST, *made]:  # with that first, an interrupted export can be run again
            Path(scratch, name).replace(target / name)


def write_data(db: Database, into: Path, recorded: Named | None = None, names: Names = OWN_NAMES) -> int:
    """Write the labels, their histories, the marks, their clips, imported episodes and the metrics. Counts the labels.

    With `recorded`, the table also names the episodes that were compared. Whoever has withdrawn from a study is in
    no file.
    """
    gone, stored = participants.withdrawn(db), environment.stored_spaces(db)
    given = [row for row in transfer.label_rows(db) if (row["corrects"] or row["labeler"]) not in gone]
    for row in given:
        row |= {key: names(row[key]) for key in ("labeler", "corrects")}
        row["created_at"] = written_time(row["created_at"])
        row |= _named_episodes(db, recorded, row) if recorded is not None else {}
    write_csv(into / LABELS, [*LABEL_COLUMNS.split(), *(WINDOWS if recorded is not None else ())], given)
    eventful = [
        History(*query.clips, tuple(map(names.of_maker, labels)))
        for query, labels in transfer.histories(db)
        if (len(labels) > 1 or labels[0].decisions) and labels[0].subject not in gone
    ]
    if eventful:
        (into / HISTORY).write_bytes(HISTORIES.dump_json(eventful, indent=1))
    if marked := marks.every(db):
        write_marks(into / MARKS, list(map(names.of_maker, marked)), set(map(names, team.excluded(db))))
    if decided := [replace(one, labeler=names(one.labeler)) for one in verdicts.every(db)]:
        (into / VERDICTS).write_bytes(ALL_VERDICTS.dump_json(decided, indent=1))
    paired = {row[side] for row in (*given, *map(vars, eventful)) for side in ("left_clip", "right_clip")}
    if ids := sorted(paired | {mark.clip for mark in marked} | participants.known_clips(db)):
        shown = LazyList(functools.partial(clips.load_whole, db), ids)
        declared = stored.json if stored and not stored.inferred else None
        write_episodes(into / CLIPS, Episodes(shown, declared, {"file": CLIPS}, ids))
        _write_features(db, ids, into / FEATURES)
    for number, found in enumerate(episodes.collections(db), 1):
        write_episodes(into / ("episodes.npz" if number == 1 else f"episodes-{number}.npz"), found)
    write_csv(into / METRICS, METRIC_COLUMNS.split(), [one.metrics for one in rounds.all_rounds(db)])
    return len(given)


def _named_episodes(db: Database, recorded: Named, row: Mapping[str, Any]) -> dict[str, Any]:
    """A label's cells, as a label table has them."""
    cells: dict[str, Any] = dict.fromkeys(WINDOWS)
    starts, whole = dict[str, int](), True
    for side in ("left", "right"):
        excerpt, steps = clips.load_excerpt(db, row[f"{side}_clip"]), clips.outline(db, row[f"{side}_clip"])[0]
        if excerpt and excerpt.episode in recorded:
            cells[f"{side}_episode"], length, *_ = recorded[excerpt.episode]
            whole = whole and steps == length
            starts |= {f"{side}_start": excerpt.start, "steps": steps}
    return cells if whole else cells | starts


def _write_features(db: Database, clip_ids: Iterable[int], path: Path) -> None:
    """What the reward needs of the labelled episodes' videos."""
    keys = {excerpt.episode for clip_id in clip_ids if (excerpt := clips.load_excerpt(db, clip_id))}
    if rows := list(features.rows_of(db, sorted(keys))):
        arrays = {f"{at}/{key}": array for at, row in enumerate(rows) for key, array in clips.unpack(row[3]).items()}
        np.savez(path, allow_pickle=False, names=np.array([row[:3] for row in rows]), **arrays)


def write_manifest(db: Database, into: Path, *, labels: int, anonymous: bool = False) -> None:
    env_spaces = environment.stored_spaces(db)
    about = {
        "format": FORMAT,
        "run": environment.run_id(db),
        "files": sorted(path.name for path in into.iterdir()),
        "labels": labels,
        "anonymous": anonymous,
        "spaces": env_spaces and env_spaces.json,
        "spaces_inferred": bool(env_spaces and env_spaces.inferred),
        "versions": environment.stored_versions(db),
    }
    (into / MANIFEST).write_text(json.dumps(about, indent=1))
