"""A folder that `rlhp import` is given as a data set: what it holds, and what a label table may call its episodes."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rlhp.envs import spaces
from rlhp.errors import InputError
from rlhp.exchange import minari_sets
from rlhp.exchange.label_tables import Loader, Loaders
from rlhp.recordings.readers import lerobot, video_folders
from rlhp.recordings.readers.lerobot_info import INFO
from rlhp.recordings.readers.lerobot_rows import RowReader
from rlhp.recordings.readers.video_reports import Problems
from rlhp.recordings.recorded import listed, steps_of
from rlhp.storage import environment
from rlhp.storage.catalog import Dataset, EpisodeName, RecordedEpisode
from rlhp.types import Clip, Episodes, Track
from rlhp.video.probe import is_video


def is_dataset(path: Path) -> bool:
    if path.is_file() and is_video(path.name):
        raise InputError(f"{path} is one video. Give the folder that it is in: each video there becomes an episode.")
    if not path.is_dir() or minari_sets.data_folder(path):
        return False
    if inside := next(path.glob(f"*/{INFO}"), None):
        raise InputError(f"{path} holds LeRobot data sets. Give each one's own folder, such as {inside.parent.parent}")
    return lerobot.is_lerobot(path) or bool(video_folders.videos_in(path))


def read_dataset(path: Path, beside: Sequence[RecordedEpisode], given: Iterable[Path], track: Track) -> Dataset:
    """`beside` are the episodes that a folder's videos are of, if any. `given` are the import's other files."""
    root, problems = path.resolve(), Problems()
    if lerobot.is_lerobot(root):
        found = lerobot.read_lerobot(root, problems, track)
    else:
        names = video_folders.videos_in(root, problems, {one.resolve() for one in given})
        read = functools.partial(video_folders.read_videos_of, beside) if beside else video_folders.read_videos
        found = read(root, names, problems, track)
    return replace(found, passed_over=problems.listed())


def dataset_loaders(dataset: Dataset) -> Loaders:
    rows = RowReader(Path(dataset.root), dataset.columns)

    def load(episode: RecordedEpisode) -> Clip:
        if (clip := steps_of(dataset, episode, rows)) is None:
            raise InputError(f"{dataset.root} changed while it was being read. Run the command again.")
        return clip

    return {episode.name: functools.partial(load, episode) for episode in dataset.episodes}


def file_loaders(found: Episodes) -> Loaders:
    ended = found.with_endings().clips

    def load(at: int, episode: RecordedEpisode) -> Clip:
        return replace(ended[at], excerpt=episode.excerpt())

    return {episode.name: functools.partial(load, at, episode) for at, episode in enumerate(listed(found))}


def with_file_names(loaders: Loaders, datasets: Iterable[Dataset], names: Mapping[str, EpisodeName]) -> Loaders:
    """An episode also goes by the path of its video. `names` has those that differ from their data set's, by key."""
    found: dict[EpisodeName, list[Loader]] = defaultdict(list)
    for dataset in (one for one in datasets if one.kind != "lerobot"):
        for episode in dataset.episodes:
            if load := loaders.get(names.get(episode.key, episode.name)):
                [path] = (span.path for span in episode.videos.values())
                for name in {path, f"{Path(dataset.root).name}/{path}", Path(path).stem}:
                    found[name].append(load)
    return {**loaders, **{name: one[0] for name, one in found.items() if len(one) == 1 and name not in loaders}}


def spaces_of(dataset: Dataset) -> environment.Spaces | None:
    if dataset.kind == "beside":
        return None
    first = next(iter(dataset_loaders(dataset).values()))()
    return environment.Spaces(list(map(spaces.to_json, spaces.infer([first]))), inferred=True)
