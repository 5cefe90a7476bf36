"""A folder that `rlhp import` is given as a data set: what it holds, and what a label table may call its episodes."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rlhp.envs import spaces
from rlhp.errors import InputError
from rlhp.exchange import minari_sets
from rlhp.exchange.label_tables import Loaders
from rlhp.recordings.readers import lerobot, video_folders
from rlhp.recordings.readers.lerobot_rows import RowReader
from rlhp.recordings.readers.video_reports import Problems
from rlhp.recordings.recorded import listed, steps_of
from rlhp.storage import environment
from rlhp.storage.catalog import Dataset, RecordedEpisode
from rlhp.types import Clip, Episodes, Track
from rlhp.video.reader import is_video


def is_dataset(path: Path) -> bool:
    if path.is_file() and is_video(path.name):
        raise InputError(f"{path} is one video. Give the folder that it is in: each video there becomes an episode.")
    if not path.is_dir() or minari_sets.data_folder(path):
        return False
    if inside := next(path.glob(f"*/{lerobot.INFO}"), None):
        raise InputError(f"{path} holds LeRobot data sets. Give each one's own folder, such as {inside.parent.parent}")
    return lerobot.is_lerobot(path) or bool(video_folders.videos_in(path))


def read_dataset(path: Path, beside: Sequence[RecordedEpisode], problems: Problems, track: Track) -> Dataset:
    """`beside` are the episodes that a folder's videos are of, if any."""
    root = path.resolve()
    if lerobot.is_lerobot(root):
        return lerobot.read_lerobot(root, problems, track)
    names = video_folders.videos_in(root)
    if beside:
        return video_folders.read_videos_of(beside, root, names, problems, track)
    return video_folders.read_videos(root, names, problems, track)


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


def with_stems(loaders: Loaders, beside: Sequence[Dataset]) -> Loaders:
    """An episode that has a video beside it also goes by that file's stem."""
    videos = ((one, span) for dataset in beside for one in dataset.episodes for span in one.videos.values())
    return {**loaders, **{Path(span.path).stem: loaders[one.name] for one, span in videos if one.name in loaders}}


def spaces_of(dataset: Dataset) -> environment.Spaces | None:
    if dataset.kind == "beside":
        return None
    first = next(iter(dataset_loaders(dataset).values()))()
    return environment.Spaces(list(map(spaces.to_json, spaces.infer([first]))), inferred=True)
