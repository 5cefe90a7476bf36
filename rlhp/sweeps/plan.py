"""From a sweep file to its trials."""

import difflib
import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rlhp.config.files import read_toml
from rlhp.config.merging import merge
from rlhp.config.rules import traits
from rlhp.config.schema import Config
from rlhp.errors import InputError

MOST_TRIALS = 10_000
LONGEST_NAME = 120


class SweepFile(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    command: Literal["train", "expert", "imitate"] = "train"
    """What each trial runs."""
    episodes: int = Field(10, ge=1)
    """Episodes on which each trial's last policy is scored."""
    files: list[str] = []
    """Further files or folders, below the current one, that the environment opens."""
    base: dict[str, Any] = {}
    """Config keys that every trial shares."""
    grid: dict[str, Any] = {}
    """Config keys, each with a list of values. Every combination is a trial."""
    variants: list[dict[str, Any]] = []
    """Tables of config keys that belong together, such as an environment with its budgets. Each gets the whole grid."""


@dataclass(frozen=True)
class Trial:
    name: str
    settings: dict[str, Any]

    @property
    def key(self) -> str:
        """Equal for trials that do the same, however the file spells them."""
        return json.dumps(Config(**self.settings).model_dump(exclude_defaults=True), sort_keys=True)


def read_sweep(path: Path) -> tuple[SweepFile, list[Trial]]:
    """Every trial's settings are checked before any of them runs."""
    table = read_toml(path)
    try:
        sweep = SweepFile(**table)
        return sweep, list({trial.key: trial for trial in _trials(sweep)}.values())
    except ValidationError as error:
        problem = error.errors()[0]
        key = str(problem["loc"][0])
        if problem["type"] != "extra_forbidden":
            raise InputError(f"In {path}: {key} cannot be {problem['input']!r}. {problem['msg']}.") from None
        nearest = difflib.get_close_matches(key.lower(), SweepFile.model_fields, n=1)
        hint = f"Did you mean {nearest[0]!r}?" if nearest else "Config keys go under [base] or [grid]."
        raise InputError(f"In {path}: a sweep file has no {key!r}. {hint}") from None
    except InputError as error:
        raise InputError(f"In {path}: {error}") from None


def flat(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested tables under dotted keys."""
    found: dict[str, Any] = {}
    for key, value in table.items():
        found |= flat(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return found


def _nested(dotted: Mapping[str, Any]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in dotted.items():
        for part in reversed(key.split(".")):
            value = {part: value}
        table = merge(table, value)
    return table


def _trials(sweep: SweepFile) -> Iterator[Trial]:
    grid, variants = flat(sweep.grid), [flat(variant) for variant in sweep.variants] or [{}]
    for key, values in grid.items():
        if not isinstance(values, list) or not values:
            raise InputError(
                f"{key} under [grid] must be a list of values, such as [0, 1, 2]. One value goes in [base]."
            )
        if any(key in variant for variant in variants):
            raise InputError(f"{key} is both under [grid] and in a variant. Keep it in one place.")
    if (count := len(variants) * math.prod(map(len, grid.values()))) > MOST_TRIALS:
        raise InputError(f"that is {count:,} trials, and the limit is {MOST_TRIALS:,}. Split the sweep.")
    for variant, values in itertools.product(variants, itertools.product(*grid.values())):
        own = variant | dict(zip(grid, values, strict=True))
        yield Trial(_name(own), _for_command(sweep.command, _nested(flat(sweep.base) | own)))


def _name(own: Mapping[str, Any]) -> str:
    """What sets the trial apart, as a folder's name. A variant's tuning would only lengthen it."""
    shown = {key: value for key, value in own.items() if "." not in key} if len(own) > 5 else own
    parts = (f"{key}={re.sub(r'[^0-9A-Za-z.-]+', '_', str(value)).strip('_')[-40:]}" for key, value in shown.items())
    return re.sub(r"[^\w.,=-]", "_", ",".join(parts))[-LONGEST_NAME:].lstrip(".-") or "trial"


def _for_command(command: str, settings: dict[str, Any]) -> dict[str, Any]:
    settings = {"train": {"labeler": "synthetic"}, "expert": {"algorithm": "expert"}, "imitate": {}}[command] | settings
    config = Config(**settings)
    if config.env is None:
        raise InputError('no environment is named. Add one under [base], such as: env = "Pendulum-v1"')
    if traits(config).takes_labels and command == "imitate":
        raise InputError('imitate needs algorithm = "bc" or "gail", under [base] or [grid].')
    if traits(config).takes_labels and config.labeler == "browser":
        raise InputError('nobody can label a sweep in a browser. Use labeler = "synthetic".')
    if traits(config).demonstrations == "required" and not (config.demos or config.expert):
        raise InputError('there is nothing to imitate. Add demos = "FILE", under [base] or [grid].')
    return settings
