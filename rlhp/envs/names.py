"""What the numbers of an observation are called."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from rlhp.envs.spaces import Space, is_image, parts, summary
from rlhp.errors import InputError
from rlhp.types import Observations

_XYZ, _LEG = ("x", "y", "z"), ("hip", "hip_speed", "knee", "knee_speed", "contact")
_THING = (*_XYZ, "qw", "qx", "qy", "qz")
_TABLE = (
    *(f"hand_{axis}" for axis in _XYZ),
    "grip",
    *(f"{one}_{part}" for one in ("object", "second") for part in _THING),
)
# By the class of the unwrapped environment, or one that it descends from.
TABLES: dict[str, Sequence[str]] = {
    "PendulumEnv": ("cos_angle", "sin_angle", "spin"),
    "CartPoleEnv": ("cart_x", "cart_speed", "pole_angle", "pole_spin"),
    "MountainCarEnv": ("x", "speed"),
    "Continuous_MountainCarEnv": ("x", "speed"),
    "AcrobotEnv": ("cos_shoulder", "sin_shoulder", "cos_elbow", "sin_elbow", "shoulder_spin", "elbow_spin"),
    "LunarLander": ("x", "y", "x_speed", "y_speed", "angle", "spin", "left_leg_down", "right_leg_down"),
    "BipedalWalker": (
        *("hull_angle", "hull_spin", "x_speed", "y_speed"),
        *(f"{leg}_{part}" for leg in ("leg1", "leg2") for part in _LEG),
        *(f"lidar_{ray}" for ray in range(10)),
    ),
    "SawyerXYZEnv": (*_TABLE, *(f"last_{name}" for name in _TABLE), *(f"goal_{axis}" for axis in _XYZ)),
}
# The ends of the names of a joint's places and speeds, by MuJoCo's number for its type: free, ball, slide and hinge.
JOINTS = [(_THING, (*_XYZ, "roll", "pitch", "yaw")), (_THING[3:], ("roll", "pitch", "yaw")), *[(("",), ("",))] * 2]


def part_names(key: str, space: Space) -> list[str]:
    """Of each entry of one part."""
    if math.prod(space.shape or ()) == 1:
        return [key]
    return [f"{key}[{', '.join(map(str, index))}]" for index in np.ndindex(*space.shape or ())]


def plain_names(space: Space) -> list[str]:
    """Of all entries but an image's, in the order of the sorted keys."""
    return [name for key, part in parts(space).items() if not is_image(part) for name in part_names(key or "obs", part)]


def entries_of(space: Space, batch: Observations) -> np.ndarray:
    """(steps, entries), in the order of their names."""
    own = {key: np.asarray(batch if key is None else batch[key]) for key in parts(space)}
    flat = [one.reshape(len(one), -1)[:, : 0 if is_image(parts(space)[key]) else None] for key, one in own.items()]
    return np.hstack(flat).astype(float)


def require_names_for(space: Space, names: Sequence[str]) -> None:
    if names and len(names) != (count := len(plain_names(space))):
        raise InputError(
            f"observation_names has {len(names):,} names, but the observation, {summary(space)}, has {count:,} "
            "numbers. Give one for each, or [] for the usual names, as with: --set observation_names=[]"
        )
    for name in (name for name, count in Counter(names).items() if count > 1):
        raise InputError(f"observation_names has {name!r} twice. Give each number a name of its own.")


def suite_names(env: gym.Env[Any, Any]) -> list[str]:
    """None where a wrapper or a subclass may have changed what the numbers are."""
    inner, space = env.unwrapped, env.observation_space
    homes = [kind for kind in type(inner).__mro__ if kind.__module__.startswith(("gymnasium.envs.", "metaworld."))]
    own = type(inner).__mro__[: type(inner).__mro__.index(homes[0])] if homes else ()
    if not homes or space != inner.observation_space or any("_get_obs" in vars(kind) for kind in own):
        return []
    known = next((list(TABLES[kind.__name__]) for kind in homes if kind.__name__ in TABLES), None)
    if known is None and hasattr(inner, "observation_structure"):
        known = _of_joints(inner)
        known += plain_names(space)[len(known) :]
    return known if known and space.shape == (len(set(known)),) else []


def _of_joints(env: Any) -> list[str]:
    """Gymnasium's MuJoCo tasks begin with their joints' places, less the first few, and then their speeds."""
    places, speeds, structure = list[str](), list[str](), env.observation_structure
    for joint in map(env.model.joint, range(env.model.njnt)):
        for names, ends, suffix in zip((places, speeds), JOINTS[joint.type[0]], ("", "speed"), strict=True):
            names += ("_".join(filter(None, (joint.name or f"joint{joint.id}", end, suffix))) for end in ends)
    places = places[structure.get("skipped_qpos", 0) :]
    return places + speeds if (len(places), len(speeds)) == (structure.get("qpos"), structure.get("qvel")) else []
