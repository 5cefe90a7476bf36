"""Bring episodes and labels into a run. Nothing is stored until every file has been read and checked."""

import contextlib
import functools
import logging
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from sqlite_utils import Database

from rlhp.config.merging import updated, with_values_of
from rlhp.config.schema import RULES, Config
from rlhp.envs import spaces
from rlhp.errors import InputError
from rlhp.exchange import archives, exports
from rlhp.exchange.agreement import agree
from rlhp.exchange.episodes import holds_episodes, read_episodes
from rlhp.exchange.label_tables import LabelRow, Loaders, Side, loaders, read_labels
from rlhp.exchange.mark_tables import read_marks
from rlhp.exchange.term_tables import holds_terms, read_terms
from rlhp.recordings.readers.dataset_imports import (
    dataset_loaders,
    file_loaders,
    is_dataset,
    read_dataset,
    spaces_of,
    with_file_names,
)
from rlhp.recordings.readers.lerobot import is_lerobot
from rlhp.recordings.readers.video_folders import episode_file_in
from rlhp.recordings.readers.video_reports import in_words
from rlhp.recordings.recorded import Recorded, listed
from rlhp.storage import (
    catalog,
    clips,
    environment,
    episodes,
    features,
    files,
    history,
    labels,
    participants,
    rounds,
    team,
    transfer,
    verdicts,
)
from rlhp.storage.catalog import Dataset, RecordedEpisode
from rlhp.storage.database import snapshot_read
from rlhp.storage.features import FeatureRow
from rlhp.storage.folder import RunFolder
from rlhp.storage.history import Decision
from rlhp.storage.kinds import store_kind
from rlhp.storage.rounds import Beat
from rlhp.storage.transfer import Given, Marked, Tally
from rlhp.storage.upgrades.episode_keys import with_known_keys
from rlhp.storage.upgrades.settings import stored_settings
from rlhp.storage.verdicts import Verdict
from rlhp.storage.videos import Videos
from rlhp.types import Episodes, Track

# The keys that go with the labels. How to learn from those is for the new run to say.
INHERITED = [key for key, rules in RULES.items() if rules.describes in ("environment", "task")]
log = logging.getLogger(__name__)


@dataclass
class ImportedData:
    """What one file, export or run holds."""

    path: Path
    collections: list[Episodes] = field(default_factory=list)
    given: Iterable[Given] = ()
    spaces: environment.Spaces | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    excluded: set[str] = field(default_factory=set)  # the labelers who are left out there
    run: str | None = None  # a run's id, with its decisions on labelers
    decisions: Sequence[tuple[str, Decision]] = ()
    withdrawn: set[str] = field(default_factory=set)  # from its study. Their answers go into no other run
    datasets: list[Dataset] = field(default_factory=list)
    features: Iterable[FeatureRow] = ()
    marked: Sequence[Marked] = ()
    verdicts: Sequence[Verdict] = ()
    terms: Sequence[str] = ()  # the names of those that a table gives
    labelled: Iterable[str] = ()  # the keys of recorded episodes


@dataclass(frozen=True)
class Options:
    one_means: Side | None
    trust: bool
    prepare: Callable[[Episodes], Episodes]  # may change each file's episodes
    track: Track
    addresses: Mapping[Path, str]  # of what was fetched
    check: Callable[[Config, environment.Spaces], None]  # a new run's settings against the data's spaces


def import_files(folder: RunFolder, paths: Sequence[Path], settings: Mapping[str, Any], options: Options) -> Tally:
    """`settings` are for a run that does not exist yet."""
    with contextlib.ExitStack() as stack:
        new = not folder.exists
        if new:
            stack.enter_context(folder.claimed())
        else:
            RunFolder.open(folder.path)
        imported = list(_read_all(folder, paths, stack, options))
        if new:
            inherited = next((one.settings for one in imported if one.settings.get("env")), None)
            inherited = inherited or next((one.settings for one in imported if one.settings), {})
            config = updated(with_values_of(Config(), Config(**inherited), INHERITED), settings)
            folder = stack.enter_context(folder.built_aside(config))
        tally = Tally()
        with files.lock(folder.path / ".import.lock"), folder.connect() as db:
            _require_no_environment(folder, imported)
            _agree_on_spaces(db, imported)
            if new and (agreed := environment.stored_spaces(db)):
                options.check(config, agreed)
            clips.delete_unused_imports(db)
            before = catalog.version(db)
            if catalog.size(db):
                Recorded(folder, db).note_listed(db)  # while it still has the names of any that are to go
            for data in imported:
                _store(db, data, tally, retrying=bool(Videos(folder).failures()))
            count, recorded = labels.totals(db)[0], Recorded(folder, db)
            if recorded.cameras or recorded.datasets:
                recorded.note_listed(db)
                if recorded.version != before and rounds.last_beat(db).activity == "out of pairs":
                    rounds.beat(db, Beat("stopped"))
                if folder.read_config().env is None:
                    store_kind(db, "recordings")
        for passed in (one for data in imported if not data.run for at in data.datasets for one in at.passed_over):
            log.warning("%s", in_words(passed))
        if count and "labels" not in settings and (new or count > folder.read_config().labels):
            folder.change_config({"labels": count})
        return tally


def _read_all(
    folder: RunFolder, paths: Sequence[Path], stack: contextlib.ExitStack, options: Options
) -> Iterator[ImportedData]:
    tables, folders, sources, whole = [], [], {}, []
    for place, path in enumerate(paths):
        if (path / "run.db").exists():
            whole.append(_from_run(RunFolder.open(path), stack))
        elif exports.is_export(path):
            whole.append(_from_export(path, stack.enter_context(tempfile.TemporaryFile())))  # noqa: SIM115
        elif is_dataset(path):
            folders.append((place, path))
            if (
                not is_lerobot(path)
                and (inside := episode_file_in(path))
                and inside.resolve() not in map(Path.resolve, paths)
            ):
                sources[place] = inside
        elif holds_episodes(path):
            sources[place] = path
        else:
            tables.append((place, path))
    yield from whole
    found = {place: options.prepare(read_episodes(path, trust=options.trust)) for place, path in sources.items()}
    yield from (ImportedData(sources[place], [one], spaces=_spaces_of(one)) for place, one in found.items())
    named = {place: file_loaders(one) for place, one in found.items()} if tables else {}
    unfilmed = _episodes_without_video(folder) if folders else []
    for place, path in folders:
        of = None if is_lerobot(path) else _nearest(found, place, path)
        beside = unfilmed if of is None else listed(found[of])
        dataset = read_dataset(path, beside, [*paths, *sources.values()], options.track)
        dataset = _with_known_keys(_lasting(dataset, options.addresses.get(path)), folder, whole)
        yield ImportedData(path, spaces=spaces_of(dataset), datasets=[dataset])
        if dataset.kind != "beside":
            named[place], unfilmed = with_file_names(dataset_loaders(dataset), [dataset], {}), _unfilmed([dataset])
        elif tables:
            at = max((one for one in named if one < place), default=None) if of is None else of
            shown = _stored_loaders(folder, stack, path) if at is None else named[at]
            named[place if at is None else at] = with_file_names(shown, [dataset], {})
    for place, path in tables:
        into = _nearest(named, place, path)
        try:
            by_name = _stored_loaders(folder, stack, path) if into is None else named[into]
            if holds_terms(path):
                values = list(read_terms(path, by_name))
                yield ImportedData(path, features=values, terms=list(dict.fromkeys(row[2] for row in values)))
                continue
            rows = list(read_labels(path, by_name, one_means=options.one_means))
        except InputError as error:
            if not exports.is_export(path.parent):
                raise
            raise InputError(f"{error}\nOr give the export that it is in, which has its clips: {path.parent}") from None
        yield ImportedData(path, given=[row.given for row in rows], excluded=_excluded(rows))


def _nearest(sources: Mapping[int, object], place: int, path: Path) -> int | None:
    """The place of the episodes that a table or a folder of videos goes with, if the command gives any."""
    before = [at for at in sorted(sources) if at <= place or len(sources) == 1]
    if sources and not before:
        raise InputError(f"It is not clear which episodes {path} goes with. Give it after them.")
    return before[-1] if before else None


def _lasting(dataset: Dataset, address: str | None) -> Dataset:
    """The Hub's client keeps what it fetches. Anything else is fetched only for as long as the import lasts."""
    if address and not (repo := re.match(r"hf://datasets/([^/@]+/[^/@]+)", address)):
        raise InputError(f"rlhp reads a data set's videos where they lie. Download {address}, and give its folder.")
    return replace(dataset, repo=repo[1]) if address and repo else dataset


def _with_known_keys(dataset: Dataset, folder: RunFolder, others: Sequence[ImportedData]) -> Dataset:
    known, keys = {}, {key for one in others for key in one.labelled}
    earlier = [each for one in others for each in one.datasets]
    if folder.exists:
        with folder.connect() as db:
            known, keys = catalog.known(db), keys | clips.episodes_of(db)
            earlier += catalog.datasets(db).values()
    return with_known_keys(dataset, known, earlier, keys)


def _unfilmed(datasets: Iterable[Dataset]) -> list[RecordedEpisode]:
    """The episodes of LeRobot data sets that came without any pictures."""
    return [episode for dataset in datasets if not dataset.has_pictures for episode in dataset.episodes]


def _episodes_without_video(folder: RunFolder) -> list[RecordedEpisode]:
    """Of their own. A folder of videos is of these."""
    if not folder.exists:
        return []
    with folder.connect() as db:
        recorded = Recorded(folder, db)
        return [entry.episode for entry in recorded.entries.values() if entry.stored] + _unfilmed(recorded.datasets)


def _stored_loaders(folder: RunFolder, stack: contextlib.ExitStack, table: Path) -> Loaders:
    recorded = Recorded(folder, db := stack.enter_context(folder.connect())) if folder.exists else None
    if recorded is None or not recorded.entries or recorded.is_ambiguous:
        raise InputError(
            f"{table} is not a file of episodes, and as a label table it has "
            f"{'several' if recorded and recorded.entries else 'none'} to point into. "
            f"Give both: rlhp import RUN EPISODES {table}"
        )
    names = {key: entry.name for key, entry in recorded.entries.items()}
    return with_file_names(recorded.loaders(db), recorded.datasets, names)


def _require_no_environment(folder: RunFolder, imported: Iterable[ImportedData]) -> None:
    given = [one.path for one in imported if one.datasets and one.run is None]
    if given and (env := folder.read_config().env):
        raise InputError(f"This run trains an agent in {env}. To rank {given[0]}, import it into a new run.")


def _spaces_of(found: Episodes) -> environment.Spaces:
    if found.spaces:
        return environment.Spaces(found.spaces)
    return environment.Spaces([spaces.to_json(space) for space in spaces.infer(found.clips)], inferred=True)


def _from_run(source: RunFolder, stack: contextlib.ExitStack) -> ImportedData:
    db = stack.enter_context(source.connect())
    stack.enter_context(snapshot_read(db))
    return ImportedData(
        source.path,
        list(episodes.collections(db)),
        transfer.everything_given(db),
        environment.stored_spaces(db),
        stored_settings(source.config_file),
        team.excluded(db),
        environment.run_id(db),
        team.decisions(db),
        participants.withdrawn(db),
        list(catalog.datasets(db).values()),
        features.rows_of(db),
        transfer.everything_marked(db),
        verdicts.every(db),
    )


def _from_export(path: Path, spool: IO[bytes]) -> ImportedData:
    """labels.csv says which labels are live, so that a row may be edited or deleted. history.json adds their past."""
    export = exports.Export.open(path)
    read = functools.partial(read_episodes, spool=spool)
    data = ImportedData(path, list(map(read, export.episode_files)), settings=export.settings())
    data.spaces, histories, data.features = export.spaces, export.histories(), export.features()
    data.verdicts, data.labelled = export.verdicts(), [row[0] for row in data.features]
    if not export.labels and not histories and exports.MARKS not in export.names:
        return data
    shown = read(path / exports.CLIPS)
    rows = (
        list(read_labels(path / exports.LABELS, loaders(shown), one_means=None, export=True)) if export.labels else []
    )
    by_number, by_live_label, retracted = loaders(shown), {}, []
    with archives.reading(path / exports.HISTORY):
        for one in histories:
            if len({label.subject for label in one.labels}) != 1:
                raise ValueError("an entry is not one labeler's")
            given = Given(by_number[one.left_clip], by_number[one.right_clip], one.labels, "history")
            if live := history.live(one.labels):
                by_live_label[float(live.id), live.labeler, live.choice] = given
            else:
                retracted.append(given)
    data.given = [
        by_live_label.pop((row.label_id or 0, label.labeler, label.choice), row.given)
        for row in rows
        for label in row.given.labels
    ] + retracted
    data.spaces, data.excluded = _spaces_of(shown), _excluded(rows)
    if exports.MARKS in export.names:
        data.marked, left_out = read_marks(path / exports.MARKS, by_number)
        data.excluded |= left_out
    return data


def _excluded(rows: Iterable[LabelRow]) -> set[str]:
    return {label.labeler for row in rows if row.excluded for label in row.given.labels}


def _agree_on_spaces(db: Database, imported: Iterable[ImportedData]) -> None:
    agreed = environment.stored_spaces(db)
    for data in imported:
        try:
            agreed = agree(agreed, data.spaces, name=str(data.path)) if data.spaces else agreed
        except InputError as error:
            if not data.datasets and not catalog.datasets(db):
                raise
            raise InputError(f"{str(error).partition('. Use')[0]}. Import it into a new run.") from None
    if agreed and agreed != environment.stored_spaces(db):
        environment.store_spaces(db, agreed)


def _store(db: Database, data: ImportedData, tally: Tally, *, retrying: bool) -> None:
    """`retrying` has a running session try again the videos that it could not cut."""
    for found in data.collections:
        tally.episodes += len(found.clips) * episodes.add_collection(db, found)[1]
    for dataset in data.datasets:
        if data.run and catalog.has_own_copy(db, dataset):
            continue
        tally.datasets.append(catalog.add_dataset(db, dataset, anew=retrying))
        tally.episodes += tally.datasets[-1].new * (dataset.kind != "beside")
    features.add_rows(db, data.features)
    tally.terms += data.terms
    tally.verdicts += verdicts.merge(db, data.verdicts)
    gone = set() if data.run == environment.run_id(db) else data.withdrawn
    answers = transfer.store_clips(db, (one for one in data.given if one.labels[0].subject not in gone))
    if data.run == environment.run_id(db):
        team.add_decisions(db, data.decisions)
    for name in sorted(data.excluded - gone - team.excluded(db)):
        if team.has_say_here(db, name):  # a name such as "owner" may be someone else's there
            log.warning("%s is left out in %s, but counts in this run. The Team view can change that.", name, data.path)
        else:
            team.set_excluded(db, name, True)
    transfer.add_labels(db, answers, tally)
    transfer.add_marks(db, data.marked, tally)
