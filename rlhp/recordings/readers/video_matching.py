"""Which video shows which episode, where the two came in different files. Only on evidence: numbers, or lengths."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from rlhp.errors import InputError, some
from rlhp.recordings.readers.video_reports import Problems
from rlhp.storage.catalog import RecordedEpisode

Matches = dict[str, RecordedEpisode]  # by the video's name


def match(
    episodes: Sequence[RecordedEpisode], frames: Mapping[str, int | None], folder: Path, problems: Problems
) -> dict[str, str]:
    """Each episode's video, by its key. `frames` has every video in order, with its length if it can be read."""
    frames, resets = dict(frames), 0
    while min(one.steps for one in episodes) > 2 and len(frames) > 1 and frames[first := next(iter(frames))] == 1:
        problems.add("video", "of one frame, as a reset with no step leaves, and left out", first)
        resets += frames.pop(first) or 0

    def fitting(found: Matches) -> int:
        return sum((frames[name] or 0) - episode.steps in (0, 1) for name, episode in found.items())

    # Names may count from 1, or count those resets. The likeliest comes first, and so wins where lengths do not tell.
    numbered = {shift: _by_number(episodes, list(frames), shift) for shift in (resets, 0, 1)}
    shift = max(numbered, key=lambda one: fitting(numbered[one]) if numbered[one] else -1)
    if (found := numbered[shift]) and shift:
        for name, episode in found.items():
            problems.add("video", f"taken for the episode {shift} below its own number", f"{name} ({episode.name})")
    elif not found:
        found, shifted = (dict(zip(frames, [*episodes[at:], *episodes[:at]], strict=False)) for at in (0, 1))
        if not fitting(shifted) < fitting(found) == len(frames) == len(episodes):
            raise InputError(
                f"{folder} has {len(frames):,} videos for {len(episodes):,} episodes, and neither their names nor "
                f"their lengths say which is which: {some(frames)}. End each name with its episode's number, "
                "counting from 0, as in episode_0.mp4."
            )
    return {episode.key: name for name, episode in found.items()}


def _by_number(episodes: Sequence[RecordedEpisode], names: Sequence[str], shift: int) -> Matches:
    """By the last number in each name, less `shift`. Nothing, unless that gives each video an episode of its own."""
    by_number = {episode.name: episode for episode in episodes}
    numbers = [int(found[-1]) - shift if (found := re.findall(r"\d{1,18}", Path(name).stem)) else -1 for name in names]
    if len(set(numbers)) < len(names) or not set(numbers) <= set(by_number):
        return {}
    return {name: by_number[number] for name, number in zip(names, numbers, strict=True)}
