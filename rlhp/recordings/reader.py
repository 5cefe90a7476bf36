"""Reads every episode into what the reward takes, in the background. Video features are worked out once, and stored."""

import contextlib
import logging
import threading
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Self

import numpy as np
import torch
from sqlite_utils import Database

from rlhp.config.schema import Config
from rlhp.envs.flattening import flattener, width
from rlhp.memory import Need, require_room
from rlhp.recordings.encoders import Reading, readings
from rlhp.recordings.inputs import inputs_of, readable_of
from rlhp.recordings.recorded import Entry, Lost, Recorded, squares
from rlhp.recordings.reward import Inputs, Stream
from rlhp.recordings.terms import terms_of, terms_of_clip
from rlhp.rewards.inputs import ACTION_SHARE, CHANGE_SHARE
from rlhp.storage import catalog, features
from rlhp.storage.features import FrameFeatures
from rlhp.storage.folder import RunFolder
from rlhp.types import Clip
from rlhp.video.ffmpeg import Unreadable
from rlhp.video.reader import nearest

STATES = ""  # their stream's name, which no camera has
MOTION_WEIGHT = 0.25
MEND = "Put the file back or delete it, and import its folder again."
log = logging.getLogger(__name__)


class Reader(contextlib.AbstractContextManager["Reader"]):
    def __init__(self, folder: RunFolder, recorded: Recorded, config: Config, *, threads: int) -> None:
        self._folder, self._recorded, self.reads = folder, recorded, inputs_of(recorded, config)
        self._readings = readings(config.dataset) if self.reads in ("video", "both") else []
        self._reads_states, self._terms = self.reads in ("states", "both"), config.reward.terms
        self._columns, self._cameras_read = readable_of(recorded, config)
        assert recorded.spaces
        self._flatten = [flattener(space) for space in recorded.spaces]
        self._widths = [width(space) for space in recorded.spaces]
        if self._reads_states:
            steps = sum(entry.episode.steps for entry in recorded.entries.values())
            size = 4 * steps * (2 * self._widths[0] + self._widths[1] + 2)
            require_room(Need(size, f"Keeping the states of {steps:,} steps", "the number of episodes"))
        self.done: dict[str, Inputs] = {}
        self.unreadable: list[str] = []  # the episode of each video that was
        self._waiting = deque(_in_reading_order(recorded.entries.values()))
        self._taken: set[str] = set()
        self._lock, self._closed = threading.Lock(), False
        self._failure: BaseException | None = None
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(threads)]

    def __enter__(self) -> Self:
        self._torch_threads = torch.get_num_threads()
        torch.set_num_threads(1)  # ours already use the cores
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        for thread in self._threads:
            thread.join()
        torch.set_num_threads(self._torch_threads)

    @property
    def complete(self) -> bool:
        """Raises what a thread ran into."""
        if self._failure:
            raise self._failure
        return len(self.done) == len(self._recorded.entries)

    def hurry(self, keys: Iterable[str]) -> None:
        with self._lock:
            self._waiting.extendleft(key for key in keys if key in self._recorded.entries and key not in self._taken)

    def _next(self) -> Entry | None:
        with self._lock:
            while self._waiting and not self._closed:
                if (key := self._waiting.popleft()) not in self._taken:
                    self._taken.add(key)
                    return self._recorded.entries[key]
        return None

    def _work(self) -> None:
        try:
            with self._folder.connect() as db:
                while entry := self._next():
                    self.done[entry.episode.key] = self._read(db, entry)
        except BaseException as error:
            self._failure, self._closed = error, True

    def _read(self, db: Database, entry: Entry) -> Inputs:
        streams, steps = {}, entry.episode.steps
        if self._reads_states:
            streams[STATES] = self._states(self._recorded.clip(db, entry))
        unreadable: set[str] = set()
        for reading in self._readings:
            try:
                streams |= self._cameras(reading, self._features(db, entry, reading, unreadable), 0, steps)
            except Lost:
                if not streams.keys() - {STATES}:  # the first encoder's stored features are enough to go on with
                    raise
        return Inputs(streams, steps, True, terms_of(db, self._recorded, entry, self._terms))

    def _features(self, db: Database, entry: Entry, reading: Reading, unreadable: set[str]) -> dict[str, FrameFeatures]:
        found = features.load(db, entry.episode.key, reading.stored_as)
        for camera in (one for one in self._recorded.cameras_of(entry) if one not in found.keys() | unreadable):
            try:
                seen = self._recorded.sample(db, entry, camera, most=reading.frames, side=reading.encoder().side)
            except Unreadable as error:
                log.warning("The reward goes without the video of episode %s: %s. %s", entry.name, error, MEND)
                self.unreadable.append(entry.episode.key)
                unreadable.add(camera)
                continue
            found[camera] = FrameFeatures(seen.numbers, reading.encoder()(seen.frames), seen.lasts)
            features.store(db, entry.episode.key, reading.stored_as, {camera: found[camera]})
        return found

    def of_clip(self, db: Database, clip: Clip) -> Inputs:
        """For a labelled clip whose episode the run no longer has, or never had."""
        if (terms := terms_of_clip(db, clip, self._terms)) is None:
            return Inputs({}, len(clip), False, np.empty((len(clip), 0)))
        streams = {STATES: self._states(clip)} if self._reads_states else {}
        for reading in self._readings:
            found = features.load(db, clip.excerpt.episode, reading.stored_as) if clip.excerpt else {}
            streams |= self._cameras(reading, found, clip.excerpt.start if clip.excerpt else 0, len(clip))
            for camera, pictures in self._recorded.observed(clip).items() if not found else ():
                numbers, frames, _ = squares(pictures, most=reading.frames, side=reading.encoder().side)
                seen = {camera: FrameFeatures(numbers, reading.encoder()(frames))}
                streams |= self._cameras(reading, seen, 0, len(clip))
        return Inputs(streams, len(clip), bool(clip.excerpt and clip.excerpt.whole), terms)

    def _states(self, clip: Clip) -> Stream:
        seen, (observed, acted) = self._flatten[0](clip.observations) * self._columns, self._widths
        rows = np.hstack([seen[1:], np.diff(seen, axis=0), self._flatten[1](clip.actions)])
        shares = (observed, 1.0), (observed, CHANGE_SHARE), (acted, ACTION_SHARE)
        return Stream(rows, np.arange(len(clip)), shares)

    def _cameras(
        self, reading: Reading, found: Mapping[str, FrameFeatures], start: int, steps: int
    ) -> dict[str, Stream]:
        """A step takes the features of the nearest frame that was read, and how much they changed on the way there."""
        streams = {}
        for camera in (one for one in self._cameras_read if one in found):
            frames, values = found[camera].frames, found[camera].values
            row_of, lasts = nearest(frames, np.arange(start, start + steps)), found[camera].lasts
            motion = abs(np.diff(values, axis=0, prepend=values[1:2] if len(values) > 1 else values))
            shares, seconds = ((values.shape[1], 1.0), (values.shape[1], MOTION_WEIGHT)), None
            if lasts is not None:  # a frame that stays long counts for as long, and moves that much more slowly
                motion *= (np.median(lasts) / lasts.clip(min=np.median(lasts)))[:, None]
                seconds = (lasts / np.bincount(nearest(frames, np.arange(frames[-1] + 1))))[row_of]
            streams[camera + reading.suffix] = Stream(np.hstack([values, motion]), row_of, shares, seconds)
        return streams


def _in_reading_order(entries: Iterable[Entry]) -> list[str]:
    """As good as random, so that the first are a fair sample, but one file's together."""

    def place(entry: Entry) -> tuple[str, str]:
        return catalog.digest_of((entry.episode.rows or "").encode(errors="replace")), entry.episode.key

    return [entry.episode.key for entry in sorted(entries, key=place)]
