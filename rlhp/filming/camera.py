"""Film one environment: a stored clip by replaying it, or new steps as they happen."""

import faulthandler
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rlhp.config.schema import VideoSettings
from rlhp.envs.factory import EnvFactory
from rlhp.envs.recording import Actor, Recorder, same_observation
from rlhp.envs.suites import suite_of
from rlhp.errors import InputError, RlhpError
from rlhp.filming import scenes
from rlhp.types import DEFAULT_FPS, Clip
from rlhp.video.writer import as_rgb, write_video

EVERY_STEP_UP_TO_FPS = 60
LOOKS, LOOK_STEPS, LOOK_SECONDS = 3, 40, 5
NOT_REPEATED = "replaying its episode gave other observations"


class Camera:
    def __init__(self, env_factory: EnvFactory, settings: VideoSettings, *, seed: int | None = None) -> None:
        env = env_factory.make(render=True)
        modes = env.metadata.get("render_modes") or []
        if modes and "rgb_array" not in modes:
            raise InputError(f"its render modes are {list(modes)}, and 'rgb_array' is not one of them")
        self._full = settings.quality == "full"
        scenes.aim(env, fast=not self._full)
        self.env = Recorder(env, np.random.default_rng(seed), terms=env_factory.terms)
        self._fps = settings.fps or DEFAULT_FPS
        self._stride = 1 if self._full or self._fps <= EVERY_STEP_UP_TO_FPS else round(self._fps / DEFAULT_FPS)
        self._ended, self._timeout = True, settings.timeout
        self._between: list[Any] = []  # frames from within the last step
        substeps = suite_of(env).film_substeps(env.unwrapped, lambda: self._between.append(env.render())) or 1
        self._frame_rate = self._fps * substeps / self._stride

    def sees_motion(self, actor: Actor) -> bool:
        """Whether frames change as the environment steps. Refuses them if they are blank too."""
        deadline, blank = time.monotonic() + LOOK_SECONDS, True
        for _ in range(LOOKS):
            self.lead_in(actor, 0)
            first = as_rgb(next(frames := self._frames(actor, LOOK_STEPS * self._stride))).copy()
            blank = blank and bool((first == first[0, 0]).all())
            for frame in frames:
                if not np.array_equal(as_rgb(frame), first):
                    return True
                if time.monotonic() > deadline:
                    break
        if blank:
            raise RlhpError("every frame is blank")
        return False

    def film_replay(self, clip: Clip, path: Path) -> None:
        """Film `clip` by taking its episode's actions again. Refuses if the observations come out otherwise."""
        if (replay := clip.replay) is None:
            raise RlhpError("it cannot be replayed")
        actions = iter([*replay.lead_actions, *clip.actions])

        def act(_: Any) -> Any:
            return next(actions)

        def checked() -> Iterator[Any]:
            yield from self._frames(act, len(clip))
            again = self.env.episode.clip(len(replay.lead_actions))
            if len(again) != len(clip) or not same_observation(again.observations, clip.observations):
                raise RlhpError(NOT_REPEATED)

        if not self.lead_in(act, len(replay.lead_actions), seed=replay.seed):
            raise RlhpError(NOT_REPEATED)
        self._write(path, checked())

    def lead_in(self, actor: Actor, steps: int, *, seed: int | None = None) -> bool:
        """Start an episode and take `steps` steps unfilmed. False if it ended meanwhile."""
        self._still_alive()
        self.env.reset(seed=seed)
        self._ended = False
        return self.go_on(actor, steps)

    def go_on(self, actor: Actor, steps: int) -> bool:
        """The same, from where the episode stands."""
        self._still_alive()
        until = len(self.env.episode) + steps
        while len(self.env.episode) < until and not self._ended:
            self.env.episode.forget()
            self._step(actor)
        return not self._ended

    def film_live(self, actor: Actor, steps: int, path: Path) -> Clip:
        """Film the episode's next steps, frames and arrays in one pass."""
        start = len(self.env.episode)
        self._write(path, self._frames(actor, steps))
        return self.env.episode.clip(start)

    def film_episodes(self, new_actor: Callable[[], Actor], seeds: Iterable[int], path: Path) -> None:
        """Whole episodes, one after another."""

        def frames() -> Iterator[Any]:
            for seed in seeds:
                self.lead_in(actor := new_actor(), 0, seed=seed)
                for frame in self._frames(actor, sys.maxsize):
                    self.env.episode.forget()
                    yield frame

        self._write(path, frames())

    def _frames(self, actor: Actor, steps: int) -> Iterator[Any]:
        """A frame for each observation, or for every few where that would be too many. Always the last."""
        yield self.env.render()
        for step in range(1, steps + 1):
            self._step(actor)
            yield from self._between
            if self._ended or step == steps or step % self._stride == 0:
                yield self.env.render()
            if self._ended:
                return

    def _step(self, actor: Actor) -> None:
        if time.monotonic() > self._alive_at + self._timeout / 10:
            self._still_alive()
        self._between.clear()
        self._ended = any(self.env.step(actor(self.env.episode.observations[-1]))[2:4])

    def _write(self, path: Path, frames: Iterator[Any]) -> None:
        try:
            write_video(path, frames, fps=self._frame_rate, full=self._full)
        finally:
            faulthandler.cancel_dump_traceback_later()

    def _still_alive(self) -> None:
        """An environment that hangs ends this process, with the place in the log."""
        self._alive_at = time.monotonic()
        faulthandler.dump_traceback_later(self._timeout, exit=True)
