"""Whether the reward reads states, video or both."""

from rlhp.config.schema import Config
from rlhp.envs.flattening import width
from rlhp.errors import InputError
from rlhp.recordings.recorded import Recorded

ENOUGH_VIDEO = 0.9  # of the episodes. With less, those that lack it would be ranked on what is left over


def inputs_of(recorded: Recorded, config: Config) -> str:
    """`dataset.inputs`, with `auto` worked out."""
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
