"""A LeRobot data set's meta/info.json: its version, what its columns are, and the templates of its paths."""

import json
import math
import posixpath
import re
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from rlhp.errors import InputError
from rlhp.exchange import archives
from rlhp.storage.catalog import Columns
from rlhp.text import decode_text

INFO = "meta/info.json"
VERSIONS = ("v2.0", "v2.1", "v3.0")
META_BYTES = 10**8
FIELD = r"\{(\w+)(?::(0?\d?d))?\}"
BOOKKEEPING = ("timestamp", "frame_index", "episode_index", "index", "task_index")
MOST_IN_A_GRID = 256  # numbers. More, in rows and columns, are a picture or a point cloud


class Feature(BaseModel):
    dtype: str
    shape: list[int] | int | None = None
    info: dict[str, Any] | None = None
    video_info: dict[str, Any] | None = None

    def is_map(self, name: str) -> bool:
        """Of depths or the like, which are neither a picture for people nor states."""
        flags, shape = (self.info or {}) | (self.video_info or {}), self.shape if isinstance(self.shape, list) else []
        is_grid = math.prod(shape) > MOST_IN_A_GRID and (sum(side > 1 for side in shape) > 1 or "depth" in name)
        flagged = any(value for key, value in flags.items() if key.endswith("is_depth_map"))
        return flagged or (is_grid and self.dtype not in ("video", "image"))


class Info(BaseModel):
    codebase_version: str
    fps: float = Field(gt=0, le=100_000)
    features: dict[str, Feature]
    data_path: str
    video_path: str | None = None
    chunks_size: int = Field(1000, ge=1)

    def named(self, pattern: str, dtypes: str) -> tuple[str, ...]:
        return tuple(
            key
            for key, one in sorted(self.features.items())
            if re.fullmatch(pattern, key) and re.fullmatch(dtypes, one.dtype) and not one.is_map(key)
        )

    @property
    def cameras(self) -> tuple[str, ...]:
        return self.named(".*", "video")

    @property
    def columns(self) -> Columns:
        """By name, so that neither a reward nor a success flag, a time or an index passes for a state."""
        numbers = r"(float|u?int)\d*|bool"
        states = self.named(r"(observation|state)s?([./_].*)?", numbers)
        actions, rewards = self.named(r"actions?([./].*)?", numbers), self.named(r"(next\.)?reward", numbers)
        return Columns(states, actions, next(iter(rewards), None), self.named(".*", "image"))

    @property
    def unread(self) -> dict[str, bool]:
        """The other columns, and whether each is a map."""
        columns = self.columns
        read = {*columns.observations, *columns.actions, columns.reward, *columns.images, *self.cameras, *BOOKKEEPING}
        return {key: one.is_map(key) for key, one in self.features.items() if key not in read}


def read_text(path: Path) -> str:
    with archives.reading(path):
        return decode_text(archives.read_bytes(path, META_BYTES), path)


def read_info(root: Path) -> Info:
    with archives.reading(path := root / INFO):
        about = json.loads(read_text(path))
        version = about.get("codebase_version")
    if about.get("storage_format") == "lance" or any(root.glob("*.lance")) or any(root.glob("data/*.lance")):
        raise InputError(
            f"{root} is in the Lance format, which rlhp does not support. Give the same data set in LeRobot's usual "
            "format, of Parquet and MP4 files."
        )
    if version not in VERSIONS:
        raise InputError(
            f"{path} says that its codebase_version is {version!r:.40}, and rlhp reads {', '.join(VERSIONS)}. "
            "Convert the data set with LeRobot, or upgrade rlhp."
        )
    try:
        return Info.model_validate(about)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"In {path}, {'.'.join(map(str, problem['loc']))} is wrong: {problem['msg']}.") from None


def fill(root: Path, name: str, template: str | None, **values: object) -> str:
    """Not `str.format`, with which a template could reach into Python's objects."""
    try:
        path = re.sub(FIELD, lambda found: format(values[found[1]], found[2] or ""), template or "{}")
        if "{" in path or "\0" in path:
            raise ValueError
    except (KeyError, ValueError):
        raise InputError(
            f"In {root / INFO}, {name} is {template!r:.200}, but may only have the fields {', '.join(values)}."
        ) from None
    if posixpath.normpath(path).partition("/")[0] in ("", ".."):
        raise InputError(
            f"In {root / INFO}, {name} leads to {path:.200}, which is outside the data set's folder. rlhp reads only "
            "what is inside it: move the files there, and mend the template."
        )
    return posixpath.normpath(path)
