"""Bring episodes and labels into a run: all of them, or nothing."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sqlite_utils import Database

from rlhp.config import ENVIRONMENT, Config, merge, read_settings
from rlhp.envs import spaces
from rlhp.errors import InputError
from rlhp.exchange import exports
from rlhp.exchange.episodes import holds_episodes, read_episodes
from rlhp.exchange.label_tables import Side, read_labels
from rlhp.storage import environment, episodes, labels, transfer
from rlhp.storage.database import snapshot_read, transaction
from rlhp.storage.folder import RunFolder
from rlhp.storage.transfer import Given, Tally
from rlhp.types import Episodes

# What describes the task, and so goes with the labels. How to learn it is for the new run to say.
INHERITED = (*ENVIRONMENT, "task", "video")


@dataclass
class Delivery:
    """What one file, export or run holds."""

    path: Path
    collections: list[Episodes] = field(default_factory=list)
    given: Iterable[Given] = ()
    spaces: environment.Spaces | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)


def import_files(
    folder: RunFolder,
    paths: Sequence[Path],
    settings: Mapping[str, Any],
    *,
    one_means: Side | None,
    trust: bool,
    prepare: Callable[[Episodes], Episodes],
) -> Tally:
    """`settings` are for a run that does not exist yet. `prepare` may change each file's episodes."""
    with contextlib.ExitStack() as stack:
        new = not folder.exists
        if new:
            stack.enter_context(folder.claimed())
        else:
            RunFolder.open(folder.path)
        deliveries = list(_read_all(folder, paths, stack, one_means=one_means, trust=trust, prepare=prepare))
        if new:
            inherited = next((one.settings for one in deliveries if one.settings.get("env")), {})
            config = Config(**merge({key: inherited[key] for key in INHERITED if key in inherited}, settings))
            stack.enter_context(folder.provisional(config))
        tally = Tally()
        with folder.connect() as db, transaction(db):
            for delivery in deliveries:
                _store(db, delivery, tally)
            count = labels.totals(db)[0]
            if count and "labels" not in settings and (new or count > folder.read_config().labels):
                folder.change_config({"labels": count})
        return tally


def _read_all(
    folder: RunFolder,
    paths: Sequence[Path],
    stack: contextlib.ExitStack,
    *,
    one_means: Side | None,
    trust: bool,
    prepare: Callable[[Episodes], Episodes],
) -> Iterator[Delivery]:
    tables, indexed = [], {}
    for place, path in enumerate(paths):
        if (path / "run.db").exists():
            yield _from_run(RunFolder.open(path), stack)
        elif exports.is_export(path):
            yield _from_export(path)
        elif holds_episodes(path):
            found = indexed[place] = prepare(read_episodes(path, trust=trust))
            yield Delivery(path, [found], spaces=_spaces_of(found))
        else:
            tables.append((place, path))
    for place, path in tables:
        before = [found for at, found in indexed.items() if at < place or len(indexed) == 1]
        if indexed and not before:
            raise InputError(f"It is not clear which episodes {path} points into. Give each table after its episodes.")
        found = before[-1] if before else _stored_episodes(folder, path)
        yield Delivery(path, given=list(read_labels(path, found.with_endings(), one_means=one_means)))


def _stored_episodes(folder: RunFolder, table: Path) -> Episodes:
    stored = []
    if folder.exists:
        with folder.connect() as db:
            stored = list(itertools.islice(episodes.collections(db), 2))
    if len(stored) != 1:
        raise InputError(
            f"{table} is not a file of episodes, and as a label table it has {'several' if stored else 'none'} "
            f"to point into. Give both: rlhp import RUN EPISODES {table}"
        )
    return stored[0]


def _spaces_of(found: Episodes) -> environment.Spaces:
    if found.spaces:
        return environment.Spaces(found.spaces)
    return environment.Spaces([spaces.to_json(space) for space in spaces.infer(found.clips)], inferred=True)


def _from_run(source: RunFolder, stack: contextlib.ExitStack) -> Delivery:
    db = stack.enter_context(source.connect())
    stack.enter_context(snapshot_read(db))
    collections, settings = list(episodes.collections(db)), read_settings(source.config_file)
    return Delivery(source.path, collections, transfer.live_labels(db), environment.stored_spaces(db), settings)


def _from_export(path: Path) -> Delivery:
    export = exports.Export.open(path)
    delivery = Delivery(path, list(map(read_episodes, export.episode_files)), settings=export.settings())
    delivery.spaces = export.spaces
    if export.labels:
        clips = read_episodes(path / exports.CLIPS)
        delivery.given = list(read_labels(path / exports.LABELS, clips, one_means=None))
        delivery.spaces = _spaces_of(clips)
    return delivery


def _store(db: Database, delivery: Delivery, tally: Tally) -> None:
    if delivery.spaces:
        agreed = agree(environment.stored_spaces(db), delivery.spaces, name=str(delivery.path))
        environment.store_spaces(db, agreed)
    for found in delivery.collections:
        tally.episodes += len(found.clips) * episodes.add_collection(db, found)[1]
    transfer.add_labels(db, delivery.given, tally)


def agree(stored: environment.Spaces | None, found: environment.Spaces, *, name: str) -> environment.Spaces:
    """The run's spaces once `found` has joined them. Refuses those that do not fit, showing both."""
    if stored is None:
        return found
    old, new = ((spaces.from_json(one.json[0]), spaces.from_json(one.json[1])) for one in (stored, found))
    if stored.inferred and found.inferred:
        widest = [spaces.widest(first, second) for first, second in zip(old, new, strict=True)]
        if None not in widest:
            return environment.Spaces([spaces.to_json(space) for space in widest if space is not None], inferred=True)
    elif stored.inferred and all(map(spaces.holds, new, old)):
        return found
    elif found.inferred and all(map(spaces.holds, old, new)):
        return stored
    spaces.require_same(old, new, owner="This run", name=name)
    return stored if found.inferred else found
