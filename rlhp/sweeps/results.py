"""Scored runs, grouped by setting, with the statistics that a paper reports."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from rlhp.config.derived import asks
from rlhp.config.rules import traits
from rlhp.config.schema import ENVIRONMENT, Config
from rlhp.storage.evaluations import StoredEvaluation
from rlhp.storage.rounds import Round
from rlhp.sweeps.plan import flat


@dataclass(frozen=True)
class Result:
    config: Config
    score: StoredEvaluation
    labels: int
    rounds: Sequence[Round]
    demonstrated: float | None  # the mean return of its demonstrations


@dataclass(frozen=True)
class Setting:
    """Runs that differ in nothing but their seeds."""

    env: str
    differences: dict[str, Any]  # the same keys for every setting of a report
    results: list[Result]
    random: float
    expert: float | None

    @property
    def returns(self) -> np.ndarray:
        return np.array([one.score.mean_return for one in self.results])

    @property
    def interquartile_mean(self) -> float:
        """The mean without the lowest and the highest quarter, each rounded down to whole runs."""
        cut = len(self.results) // 4
        return float(np.sort(self.returns)[cut : len(self.results) - cut].mean())

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's 95% interval for the mean. One run says nothing of the spread."""
        if (count := len(self.results)) < 2:
            return None
        half = stdtrit(count - 1, 0.975) * self.returns.std(ddof=1) / count**0.5
        return float(self.returns.mean() - half), float(self.returns.mean() + half)

    @property
    def success_rate(self) -> float | None:
        rates = [one.score.success_rate for one in self.results if one.score.success_rate is not None]
        return float(np.mean(rates)) if rates else None

    @property
    def normalised(self) -> float | None:
        """0 for random actions, 1 for the expert."""
        if self.expert is None or self.expert <= self.random:
            return None
        return float(self.returns.mean() - self.random) / (self.expert - self.random)


def _described(result: Result) -> dict[str, Any]:
    """The settings that had a say in the result."""
    config = result.config
    unused = {"seed", "task", "subprocesses"} | (
        set() if asks(config) and config.labeler == "synthetic" else {"teacher"}
    )
    settings = flat(config.model_dump(exclude=unused, exclude_none=True)) | {"labels": result.labels}
    if not traits(config).takes_labels:
        del settings["labels"], settings["labeler"]
    if config.teacher.kind not in ("mistaken", "skipping", "tying", "human"):
        settings.pop("teacher.rate", None)
    return settings


def _task(result: Result) -> str:
    return json.dumps(result.config.model_dump(include=set(ENVIRONMENT)), sort_keys=True)


def group(results: Sequence[Result]) -> list[Setting]:
    groups: dict[str, list[Result]] = defaultdict(list)
    for result in sorted(results, key=lambda one: one.config.seed):
        groups[json.dumps(_described(result), sort_keys=True)].append(result)
    described = [_described(runs[0]) for runs in groups.values()]
    shown = [key for key in dict.fromkeys(key for one in described for key in one) if _tells_apart(key, described)]
    settings = []
    for about, runs in zip(described, groups.values(), strict=True):
        alike = [other for other in groups.values() if _task(other[0]) == _task(runs[0])]
        experts = [
            np.mean([one.score.mean_return for one in other])
            for other in alike
            if traits(other[0].config).sees_true_reward
        ]
        expert = float(max(experts)) if experts else runs[0].demonstrated
        random = float(np.mean([one.score.random_return for other in alike for one in other]))
        settings.append(Setting(about["env"], {key: about.get(key) for key in shown}, runs, random, expert))
    return sorted(settings, key=lambda one: (one.env, list(map(_order, one.differences.values()))))


def _tells_apart(key: str, described: Sequence[dict[str, Any]]) -> bool:
    """Settings that follow from the environment, such as its frame rate, get no column."""
    if key in ("algorithm", "labels", "steps"):
        return len({one.get(key) for one in described}) > 1
    values = defaultdict(set)
    for one in described:
        if key in one or not key.startswith(("teacher.", "labeler")):
            values[one["env"]].add(repr(one.get(key)))
    return any(len(found) > 1 for found in values.values()) or (
        key == "teacher.rate" and _tells_apart("teacher.kind", described)
    )


def _order(value: Any) -> tuple[bool, float, str]:
    return value is None, value if isinstance(value, int | float) else 0, str(value)
