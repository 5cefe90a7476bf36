"""The conventions of the common suites: where their ids come from, how they keep time, and where to look from.

Nothing here bears on learning. Each function takes the unwrapped environment.
"""

import atexit
import gc
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym

ATARI_FPS = 60


def _nothing(*_: Any) -> None:
    return None


class Camera(NamedTuple):
    """MuJoCo's free camera."""

    lookat: tuple[float, float, float]
    distance: float
    azimuth: float
    elevation: float


@dataclass(frozen=True)
class Suite:
    name: str = ""
    install: str = ""  # what to give pip
    ids: str = "(?!)"  # a pattern, enough to name the package where it is missing
    module: str = ""  # importing it registers the ids
    classes: str = ""  # the package that its environments' classes are in, if that is not `module`
    register: Callable[[Any], object] = _nothing  # given the module
    clock: Callable[[Any], float | None] = _nothing  # the simulator's own, in seconds
    time_limit: Callable[[Any], int | None] = _nothing  # where it ends episodes without a TimeLimit
    before_reset: Callable[[Any, int], None] | None = None  # makes an episode depend on its seed alone
    camera: Callable[[Any], Camera | None] = _nothing
    # Has a function called at each of the simulator's steps within one of the agent's. Returns how many there are.
    film_substeps: Callable[[Any, Callable[[], None]], int | None] = _nothing
    pays_on_success: bool = False  # and at no other time, without saying so in `info`
    advice: str = ""  # for when one cannot be made


def _new_world(env: Any, seed: int) -> None:
    """Box2D solves contacts in an order that depends on every body that its world has held."""
    env.world, env.terrain = type(env.world)(), []


def _highway_limit(env: Any) -> int | None:
    return math.ceil(env.config["duration"] * env.config["policy_frequency"]) if "duration" in env.config else None


def _highway_substeps(env: Any, capture: Callable[[], None]) -> int:
    env.set_record_video_wrapper(type("Filming", (), {"_capture_frame": staticmethod(capture)})())
    return int(env.config["simulation_frequency"] // env.config["policy_frequency"])


def _robotics_camera(env: Any) -> Camera | None:
    """A maze from above, so that no wall hides the goal, and Fetch's table from near enough to see it."""
    if maze := getattr(env, "maze", None):
        return Camera((0, 0, 0), 1.3 * max(maze.map_length, maze.map_width) * maze.maze_size_scaling, 90, -90)
    return Camera((1.3, 0.75, 0.5), 1.5, 150, -30) if hasattr(env, "gripper_extra_height") else None


def _dm_control_limit(env: Any) -> int | None:
    steps = getattr(env, "_step_limit", None) or getattr(env, "_time_limit", math.inf) / env.dt
    return math.ceil(steps - 1e-6) if math.isfinite(steps) else None


def _atari_limit(env: Any) -> int | None:
    frames, skipped = env.ale.getInt("max_num_frames_per_episode"), env._frameskip
    return math.ceil(frames / (min(skipped) if isinstance(skipped, tuple) else skipped)) or None


def _register_meta_world(module: Any) -> None:
    """Each task by its own name. MT1 draws 50 goals when it is made, and every instance must draw the same ones."""
    mt1 = gym.spec("Meta-World/MT1")
    mt1.kwargs.setdefault("seed", 0)
    for task in set(module.ALL_V3_ENVIRONMENTS) - set(gym.registry):
        gym.register(task, mt1.entry_point, kwargs=mt1.kwargs | {"env_name": task})


OLDER_MUJOCO = "If it is the version of MuJoCo that it stumbles on, try: pip install mujoco==3.3.0"
SUITES = (
    Suite("BipedalWalker", classes="gymnasium.envs.box2d.bipedal_walker", before_reset=_new_world),
    Suite("MuJoCo", '"gymnasium[mujoco]"', r"rlhp/HopperBackflip-v0", "rlhp.envs.backflip"),
    Suite(
        "MiniGrid",
        "minigrid",
        r"(MiniGrid|BabyAI)-.*",
        "minigrid",
        time_limit=lambda env: env.max_steps,
        pays_on_success=True,
    ),
    Suite(
        "highway-env",
        "highway-env",
        r"(highway|merge|roundabout|intersection|parking|racetrack|exit|two-way|u-turn|lane-keeping|random-road)-.*",
        "highway_env",
        clock=lambda env: env.time,
        time_limit=_highway_limit,
        film_substeps=_highway_substeps,
    ),
    Suite(
        "Gymnasium-Robotics",
        "gymnasium-robotics",
        r"(Fetch[A-Z]|HandManipulate|HandReach|AdroitHand|AntMaze_|PointMaze_|FrankaKitchen).*",
        "gymnasium_robotics",
        clock=lambda env: env.data.time,
        camera=_robotics_camera,
        advice=OLDER_MUJOCO,
    ),
    Suite(
        "DMControl",
        "shimmy dm_control",
        r"dm_control/.*",
        "shimmy.dm_control_compatibility",
        clock=lambda env: env.physics.time(),
        time_limit=_dm_control_limit,
        advice="If it is the version of NumPy or MuJoCo that it stumbles on, try: pip install --upgrade dm_control",
    ),
    Suite(
        "Meta-World",
        "metaworld",
        r"Meta-World/.*|(assembly|basketball|bin|box|button|coffee|dial|disassemble|door|drawer|faucet|hammer|hand"
        r"|handle|lever|peg|pick|plate|push|reach|shelf|soccer|stick|sweep|window)(-[a-z-]+)?-v[23]",
        "metaworld",
        register=_register_meta_world,
        before_reset=lambda env, seed: env.seed(seed),
        camera=lambda _: Camera((0, 0.66, 0.14), 1.3, 150, -28),
        advice=OLDER_MUJOCO,
    ),
    Suite(
        "Atari",
        "ale-py",
        r"ALE/.*|\w+NoFrameskip-v[04]",
        "ale_py",
        register=lambda _: atexit.register(gc.collect),  # it reports each emulator that is left at the exit as a leak
        clock=lambda env: env.ale.getEpisodeFrameNumber() / ATARI_FPS,
        time_limit=_atari_limit,
    ),
)
NO_SUITE = Suite()


def suite_of_id(env_id: str) -> Suite:
    return next((suite for suite in SUITES if re.fullmatch(suite.ids, env_id)), NO_SUITE)


def suite_of(env: gym.Env[Any, Any]) -> Suite:
    """By its class, so that a subclass of the user's own has the same conventions."""
    homes = [f"{kind.__module__}." for kind in type(env.unwrapped).__mro__]
    found = (suite for suite in SUITES if any(home.startswith(f"{suite.classes or suite.module}.") for home in homes))
    return next(found, NO_SUITE)


class Reseeded(gym.Wrapper[Any, Any, Any, Any]):
    """For a suite with a `before_reset`."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None and (before_reset := suite_of(self).before_reset):
            before_reset(self.unwrapped, seed)
        return self.env.reset(seed=seed, options=options)
