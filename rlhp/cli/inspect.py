"""The commands that look at an environment, a run or an agent."""

import importlib
import json
import statistics
import sys
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from tabulate import tabulate

from rlhp.accuracy import in_words
from rlhp.cli.options import (
    Agent,
    ConfigFile,
    Env,
    Json,
    RunPath,
    Sets,
    Source,
    Stochastic,
    Trust,
    settings_from,
    show,
)
from rlhp.cli.terminal import printable, stdout_to_stderr, track
from rlhp.errors import without_secrets
from rlhp.plurals import counted

EPISODES_LISTED, WIDTH = 20, 100
Episodes = Annotated[int, typer.Option(metavar="N", help="Episodes to play.")]
FirstSeed = Annotated[int, typer.Option(metavar="N", help="The first episode's seed.")]


def check(
    env: Env = None,
    config: ConfigFile = None,
    sets: Sets = None,
    clip: Annotated[Path, typer.Option(metavar="FILE", help="Where to put the sample clip.")] = Path("rlhp-sample.mp4"),
    agent: Agent = None,
) -> None:
    """Tell whether an environment will work, and film a sample clip."""
    from rlhp.teaching import checking

    for title, finding in checking.check(settings_from(config, sets, env=env, agent=agent), clip):
        typer.echo(f"{title:<14}{finding}")


def _import_sqlite_utils_alone() -> None:
    """It imports pandas if it can, to know one type of column that rlhp never stores. That takes half a second."""
    if "pandas" not in sys.modules:
        sys.modules["pandas"] = None  # type: ignore[assignment]
        importlib.import_module("sqlite_utils")
        del sys.modules["pandas"]


def status(run: RunPath, as_json: Json = False) -> None:
    """Say where a run stands."""
    _import_sqlite_utils_alone()
    from rlhp.api.runs import open_run
    from rlhp.wording.progress import tally

    def lines(found: Mapping[str, Any]) -> dict[str, str]:
        table = {"State": f"{found['state']}. {found['message']}", "Environment": found["env"] or "none"}
        if found["label_budget"]:
            waiting = f"{found['skips']:,} skipped, {found['pending']:,} pending"
            table["Labels"] = f"{tally(found['labels'], found['label_budget'], '')} ({waiting})"
        if found["marks"]:
            table["Marks"] = f"{found['marks']:,}, beside the labels"
        if found["automatic_pairs"]:
            table["Automatic"] = f"{counted(found['automatic_pairs'], 'pair')} from demonstrations, beside the labels"
        if found["episodes"]:
            table["Episodes"] = f"{found['episodes']:,}, to be ranked by rlhp score"
        else:
            table["Steps"] = f"{tally(found['steps'], found['step_budget'], '')} in {counted(found['rounds'], 'round')}"
        if found["accuracy"] is not None:
            table["Accuracy"] = in_words(found)
        if found["findings"]:
            table["Findings"] = "\n\n".join(textwrap.fill(one["text"], WIDTH) for one in found["findings"])
        return table

    show(lambda: open_run(run).status(), lines, as_json)


def explain(run: RunPath, sets: Sets = None, as_json: Json = False) -> None:
    """Say what the reward pays for, and whether the run has worked."""
    from rlhp.commands import explaining
    from rlhp.wording import explanation as words

    with stdout_to_stderr():
        found, findings = explaining.explain(run, settings_from(None, sets), track=track)
    if as_json:
        return typer.echo(json.dumps(explaining.as_json(found, findings)))
    if rows := [list(map(printable, words.cells(one))) for one in found.terms]:
        typer.echo(
            tabulate(rows, words.TITLES, "plain", disable_numparse=True, colalign=("left", *["right"] * 3)) + "\n"
        )
    said = [
        f"{words.rest(found)} {words.READING * bool(rows)}",
        *(f"Switched off: {name}" for name in found.off.values()),
    ]
    said += [f"Finding: {one.text}" for one in findings] or [
        "No findings. Only watching can tell whether it does what you meant. If not, give more labels."
    ]
    typer.echo("\n\n".join(textwrap.fill(printable(one), WIDTH) for one in said))


def evaluate(
    source: Source,
    env: Env = None,
    episodes: Episodes = 10,
    seed: FirstSeed = 0,
    sets: Sets = None,
    trust: Trust = False,
    stochastic: Stochastic = False,
    as_json: Json = False,
) -> None:
    """Score an agent on the environment's own reward."""
    from rlhp.commands import playing

    def lines(found: Mapping[str, Any]) -> dict[str, str]:
        spread = f"{found['mean_return']:,.1f} ± {found['std_return']:,.1f}"
        table = {"Return": f"{spread} over {counted(found['episodes'], 'episode')}"}
        if found["success_rate"] is not None:
            table["Success"] = f"{found['success_rate']:.0%} of the episodes"
        if found["mean_return"] == found["std_return"] == 0:
            table["Note"] = (
                "" if stochastic else "An agent can get stuck on its most likely action: try --stochastic. "
            ) + ("If the environment has no reward, watch the agent instead, with: rlhp watch SOURCE agent.mp4")
        return table

    settings = settings_from(None, sets, env=env)
    show(
        lambda: playing.evaluate_source(
            source, settings, episodes=episodes, seed=seed, trust=trust, stochastic=stochastic
        ),
        lines,
        as_json,
    )


def watch(
    source: Source,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The video: .mp4 or .gif.", show_default=False)],
    env: Env = None,
    episodes: Episodes = 1,
    seed: FirstSeed = 0,
    sets: Sets = None,
    trust: Trust = False,
    stochastic: Stochastic = False,
) -> None:
    """Film an agent's episodes."""
    from rlhp.commands import watching

    settings = settings_from(None, sets, env=env)
    watching.watch(source, file, settings, episodes=episodes, seed=seed, trust=trust, stochastic=stochastic)
    typer.echo(f"Filmed {counted(episodes, 'episode')} to {file}.")


def record(
    source: Source,
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="Where to save them: a path or a URL.", show_default=False)
    ],
    env: Env = None,
    episodes: Episodes = 10,
    seed: FirstSeed = 0,
    kind: Annotated[
        Literal["npz", "minari"], typer.Option("--format", metavar="npz|minari", help="One file, or a Minari folder.")
    ] = "npz",
    sets: Sets = None,
    trust: Trust = False,
) -> None:
    """Save an agent's episodes as demonstrations."""
    from rlhp.commands import playing

    settings = settings_from(None, sets, env=env)
    played = playing.record(source, file, settings, episodes=episodes, seed=seed, kind=kind, trust=trust)
    for number, (steps, paid) in enumerate(played[:EPISODES_LISTED]):
        typer.echo(f"Episode {number}: return {paid:,.1f} in {counted(steps, 'step')}")
    mean = statistics.fmean(paid for _, paid in played)
    typer.echo(f"Saved {counted(len(played), 'episode')} to {without_secrets(file)}. Their mean return is {mean:,.1f}.")
