"""Whether the reward reads states, video or both."""

import numpy as np

from rlhp.config.schema import Config
from rlhp.envs.flattening import width
from rlhp.envs.readable import Readable
from rlhp.errors import InputError
from rlhp.recordings.recorded import Recorded

ENOUGH_VIDEO = 0.9  # of the episodes. With less, those that lack it would be ranked on what is left over


def readable_of(recorded: Recorded, config: Config) -> tuple[np.ndarray, list[str]]:
    """Which numbers of the states the reward may read, and which cameras."""
    assert recorded.spaces
    space, wanted = recorded.spaces[0], config.reward.observations
    cameras = [one for one in recorded.cameras if wanted is None or one in wanted]
    others = wanted and [one for one in wanted if one not in cameras]
    if cameras and others == []:
        return np.zeros(width(space), bool), cameras
    return Readable.of(
        space, config.reward.model_copy(update={"observations": others}), config.observation_names
    ).columns, cameras


def inputs_of(recorded: Recorded, config: Config) -> str:
    """`dataset.inputs`, with `auto` worked out. With `reward.observations`, that decides, and may leave only terms."""
    columns, cameras = readable_of(recorded, config)
    if config.reward.observations is not None:
        return ("both" if cameras else "states") if columns.any() else "video" if cameras else "terms"
    assert recorded.spaces
    has_states, wanted = any(map(width, recorded.spaces)), config.dataset.inputs
    filmed = sum(bool(recorded.cameras_of(entry)) for entry in recorded.entries.values())
    if wanted in ("states", "both") and not has_states:
        raise InputError(
            f"dataset.inputs is {wanted}, but these episodes have only video. Use: --set dataset.inputs=video"
        )
    if (wanted in ("video", "both") or (wanted == "auto" and config.dataset.encoder != "random")) and not filmed:
        raise InputError(
            "These episodes have no video for the reward to read. Import a folder of their videos, or use: "
            "--set dataset.inputs=states"
        )
    if wanted != "auto":
        return wanted
    enough = filmed >= ENOUGH_VIDEO * len(recorded.entries) or config.dataset.encoder != "random"
    return "video" if not has_states else "both" if enough else "states"
