"""The agent's recent episodes, and clips cut from them."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from rlhp.envs.recording import Episode, Recorder
from rlhp.types import Clip

ENDINGS_SHARE = 0.25  # of the candidates: endings are rare, and only they show whether ending is good
FEWEST_CLIPS = 12
RECENT_ENDINGS = 32


class EpisodeBuffer:
    """The episodes under way, and about `capacity` steps of the newest finished ones."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.recorders: list[Recorder] = []
        self.finished: deque[Episode] = deque()
        self.endings: deque[tuple[int, bool]] = deque(maxlen=RECENT_ENDINGS)  # each length, and if it terminated
        self._forgets = True
        self._steps = 0

    def add(self, episode: Episode) -> None:
        if episode.whole and episode.over:
            self.endings.append((len(episode), episode.terminated))
        self.finished.append(episode)
        self._steps += episode.kept
        while self._forgets and self._steps - self.finished[0].kept >= self.capacity:
            self._steps -= self.finished.popleft().kept

    def split_long(self, most: int, overlap: int) -> None:
        """Where an episode under way holds `most` steps, they join the finished ones, and are forgotten with those."""
        for episode in (recorder.episode for recorder in self.recorders if recorder.episode.kept >= most):
            self.add(
                replace(
                    episode, actions=episode.actions[:], true_rewards=episode.true_rewards[:], terms=episode.terms[:]
                )
            )
            episode.forget(keep=overlap)

    @contextlib.contextmanager
    def keeping_all(self) -> Iterator[None]:
        """Start empty, and go past the capacity meanwhile."""
        self.finished, self._steps, self._forgets = deque(), 0, False
        try:
            yield
        finally:
            self._forgets = True

    def whole_episodes(self) -> list[Episode]:
        """Those that ran their course."""
        return [episode for episode in self.finished if episode.over]

    def top_up(self, play: Callable[[], Episode], steps: int) -> None:
        """Play episodes until there is enough to cut different clips of `steps` steps from."""
        while sum(one.kept for one in self._usable(steps)) < FEWEST_CLIPS * steps and self._steps < self.capacity:
            self.add(play())

    def _usable(self, steps: int) -> list[Episode]:
        running = [recorder.episode for recorder in self.recorders]
        return [one for one in (*self.finished, *running) if one.kept >= steps or one.terminated]

    def clips(self, count: int, steps: int, rng: np.random.Generator) -> list[Clip]:
        """Clips of `steps` steps. One is shorter only if its episode ended there."""
        episodes = self._usable(steps) or list(self.finished)
        ended = [one for one in episodes if one.terminated and one.kept > steps]
        clips = []
        for index in rng.permutation(len(ended))[: int(count * ENDINGS_SHARE + rng.random())]:
            shown = int(rng.integers(max(steps // 4, 1), steps + 1))
            clips.append(ended[index].clip(len(ended[index]) - shown))
        lengths = np.array([one.kept for one in episodes])
        for index in rng.choice(len(episodes), count - len(clips), p=lengths / lengths.sum()):
            # Drawn past both ends and clamped, or few clips would hold an episode's first and last steps.
            latest = max(lengths[index] - steps, 0)
            start = episodes[index].first + int(
                np.clip(rng.integers(-(steps // 4), latest + steps // 4 + 1), 0, latest)
            )
            clips.append(episodes[index].clip(start, min(start + steps, len(episodes[index]))))
        return clips
