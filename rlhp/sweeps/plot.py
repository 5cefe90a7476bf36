"""A report's picture: for each environment, return against labels, and each run's curve against steps."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from rlhp.errors import InputError
from rlhp.storage import files
from rlhp.sweeps.results import Setting


def draw(settings: Sequence[Setting], path: Path) -> None:
    by_env = defaultdict(list)
    for setting in settings:
        by_env[setting.env].append(setting)
    labelled = any(result.labels for setting in settings for result in setting.results)
    figure = Figure((5.2 * (1 + labelled), 3.1 * len(by_env)), layout="constrained")
    if path.suffix[1:].lower() not in ("png", "pdf", "svg"):
        raise InputError(f"A plot is a .png, .pdf or .svg file, and {path} is none of them.")
    for (env, own), row in zip(by_env.items(), figure.subplots(len(by_env), 1 + labelled, squeeze=False), strict=True):
        if labelled:
            _against_labels(row[0], own)
        _against_steps(row[-1], own)
        for axes in row:
            axes.set_title(env, fontsize=11, parse_math=False)
            axes.spines[["top", "right"]].set_visible(False)
            if any(axes.get_legend_handles_labels()[1]):
                for text in axes.legend(fontsize=7, frameon=False).get_texts():
                    text.set_parse_math(False)
    with files.replacing(files.with_folders(path)) as partial:
        figure.savefig(partial, dpi=100)


def _name(setting: Setting, among: Sequence[Setting], *, but: str = "") -> str:
    varied = [key for key in setting.differences if len({repr(one.differences[key]) for one in among}) > 1]
    shown = {key: setting.differences[key] for key in varied if key != but}
    return ", ".join(f"{key} {str(value)[-30:]}" for key, value in shown.items() if value is not None)


def _against_labels(axes: Any, settings: Sequence[Setting]) -> None:
    """The last policy's return for each label budget. With only one budget, the return as the labels came in."""
    lines, labelled = defaultdict(list), [setting for setting in settings if setting.results[0].labels]
    for setting in labelled:
        lines[_name(setting, labelled, but="labels")].append(setting)
    by_budget = len({setting.results[0].labels for setting in labelled}) > 1
    for index, (name, line) in enumerate(lines.items()):
        if not by_budget:
            _curves(axes, line[0], "labels", color=f"C{index}", label=name)
            continue
        line.sort(key=lambda setting: setting.results[0].labels)
        budgets, means = [one.results[0].labels for one in line], np.array([one.returns.mean() for one in line])
        ends = np.array([one.interval or (mean, mean) for one, mean in zip(line, means, strict=True)])
        axes.errorbar(budgets, means, abs(ends.T - means), marker="o", capsize=3, label=name)
    if (expert := settings[0].expert) is not None:
        axes.axhline(expert, color="gray", linestyle="--", linewidth=1, label="expert")
    axes.set(xlabel="labels", ylabel="return of the last policy" if by_budget else "return in training")


def _against_steps(axes: Any, settings: Sequence[Setting]) -> None:
    for index, setting in enumerate(settings):
        _curves(axes, setting, "steps", color=f"C{index}", label=_name(setting, settings))
    axes.set(xlabel="steps", ylabel="return in training")
    axes.xaxis.set_major_formatter(lambda steps, _: f"{steps / 1000:g}k")


def _curves(axes: Any, setting: Setting, along: str, *, color: str, label: str) -> None:
    for result in setting.results:
        if known := [(getattr(one, along), one.true_return) for one in result.rounds if one.true_return is not None]:
            axes.plot(*zip(*known, strict=True), color=color, alpha=0.55, linewidth=1, label=label)
            label = ""
