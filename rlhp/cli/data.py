"""The commands that move labels and results into, out of and between runs."""

import json
import shlex
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from tabulate import tabulate

from rlhp.accuracy import in_words
from rlhp.cli.options import Json, RunPath, Sets, Trust, settings_from, show
from rlhp.cli.terminal import printable, stdout_to_stderr, track
from rlhp.errors import without_secrets
from rlhp.plurals import counted

Url = Annotated[str, typer.Argument(metavar="URL", help="s3://bucket/name, or a folder.", show_default=False)]

MORE_LABELS = 20
TASK_WIDTH = 40


def import_(
    run: RunPath,
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE...",
            help="Episodes, a LeRobot data set, a folder of videos, tables of labels or terms, exports or other runs.",
            show_default=False,
        ),
    ],
    one_means: Annotated[
        Literal["left", "right"] | None,
        typer.Option(metavar="left|right", help="For choices given as 0 and 1: the clip that a 1 prefers."),
    ] = None,
    sets: Sets = None,
    trust: Trust = False,
) -> None:
    """Bring episodes and labels into a run, which may be new."""
    from rlhp.api.runs import open_run
    from rlhp.commands import data

    tally = data.import_files(run, files, settings_from(None, sets), one_means=one_means, trust=trust, track=track)
    typer.echo(f"Added {counted(tally.episodes, 'episode')} and {counted(tally.labels, 'label')} to {run}.")
    if tally.marks:
        typer.echo(f"Added, retracted or restored: {counted(tally.marks, 'mark')}.")
    if tally.verdicts:
        typer.echo(f"Added: {counted(tally.verdicts, 'verdict')}.")
    if tally.terms:
        wanted = shlex.join(
            ["--set", f"reward.terms={json.dumps(tally.terms, ensure_ascii=False)}", "--set", "reward.observations=[]"]
        )
        typer.echo(printable(f"To learn the weights of the table's terms alone, give rlhp label: {wanted}"))
    for one in tally.datasets:
        found, shown = one.dataset.episodes, sum(bool(episode.videos) for episode in one.dataset.episodes)
        size = f"{counted(len(found), 'episode')} of {counted(sum(episode.steps for episode in found), 'frame')} in all"
        gone = f" Gone, though any labels are kept: {counted(one.gone, 'episode')}." if one.gone else ""
        seen = len(found) if one.dataset.columns.images else shown
        replaced = f" It takes the place of {' and '.join(one.replaced)}." if one.replaced else ""
        typer.echo(f"{one.dataset.root} has {size}, {seen:,} with video.{replaced}{gone}")
        for root in (root for root in one.replaced if one.gone and Path(root).is_dir()):
            typer.echo(f"To undo that, run: {shlex.join(['rlhp', 'import', str(run), root])}")
    if tally.datasets:
        status, name = open_run(run).status(), shlex.quote(str(run))
        more = f" --labels {status['labels'] + MORE_LABELS}" if status["labels"] >= status["label_budget"] else ""
        rank = f"To rank them, run: rlhp score {name}\n" if status["labels"] else ""
        typer.echo(f"{rank}To label them, run: rlhp label {name}{more}")
    for number, remark in (
        (tally.known, "Already there"),
        (tally.changed, "Replacing the same labeler's other answer, which Review can restore"),
        (tally.retracted, "Retracted here, as in the source"),
        (tally.held, "Not taken, as this run has a later or its own word on them (Review can restore them)"),
    ):
        if number:
            typer.echo(f"{remark}: {counted(number, 'label')}.")


def fit(run: RunPath, sets: Sets = None, as_json: Json = False) -> None:
    """Fit the reward alone to the stored labels, and cross-validate it."""
    from rlhp.commands import fitting
    from rlhp.wording.ranking import FORECASTS

    def lines(found: Mapping[str, Any]) -> dict[str, str]:
        table = {"Labels": f"{found['labels']:,}"}
        if found["accuracy"] is None:
            return table | {
                "Cross-validated": "unknown: that takes two pairs that share no step, and one that is no tie"
            }
        if fitting.is_by_ranking(run):
            return table | {"Predicted": in_words(found, FORECASTS)}
        return table | {
            "Cross-validated": in_words(
                found, "labels, each predicted by a fit to clips that share no step with its own"
            ),
            "": "These fits also saw later labels, unlike those behind the accuracy that rlhp status gives.",
        }

    show(lambda: fitting.fit(run, settings_from(None, sets)), lines, as_json)


def score(run: RunPath, sets: Sets = None, as_json: Json = False) -> None:
    """Rank a run's recorded episodes, worst first, and say which to drop."""
    from rlhp.recordings import scoring
    from rlhp.wording.ranking import details, headline, omissions, what_to_drop

    with stdout_to_stderr():
        summary, ranked = scoring.score(run, settings_from(None, sets), track=track)
    if as_json:
        return typer.echo(json.dumps(scoring.as_json(summary, ranked)))
    cells = [
        [printable(str(one.name)), f"{one.score:+z.2f}", f"{one.std:.2f}", f"{one.steps:,}", f"{one.compared:,}"]
        + ["drop" if one.drop else "keep" * (one.verdict == "keep")]
        + [printable(one.task)[:TASK_WIDTH]] * several_tasks
        for several_tasks in [len({one.task for one in ranked}) > 1]
        for one in ranked
    ]
    titles, aligned = ("Episode", "Score", "Std", "Steps", "Compared", "", "Task"), ("left", *["right"] * 4)
    typer.echo(tabulate(cells, titles[: len(cells[0])], "plain", disable_numparse=True, colalign=aligned))
    typer.echo(f"\n{counted(len(ranked), 'episode')}, worst first, from {counted(summary.labels, 'label')}.")
    for line in (headline(summary), *details(summary), *omissions(summary), what_to_drop(ranked)):
        typer.echo(printable(line))


def export(
    run: RunPath,
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A new folder, or an earlier export of this run.", show_default=False)
    ],
    anonymous: Annotated[
        bool, typer.Option("--anonymous", help="Replace every labeler's id or name. The key stays in the run's folder.")
    ] = False,
) -> None:
    """Write out the policy, the reward, the labels and a reel, or the episodes' scores."""
    from rlhp.commands import exporting
    from rlhp.exchange.pseudonyms import KEY

    typer.echo(f"Exported to {folder}: {', '.join(exporting.export(run, folder, anonymous=anonymous, track=track))}")
    if anonymous:
        typer.echo(f"The key is {run / KEY}. Keep it to yourself, and read any reasons before you publish them.")


def push(run: RunPath, url: Url) -> None:
    """Copy a run, even a live one, to S3 or another folder."""
    from rlhp.commands import data

    moved, shown = data.push(run, url), without_secrets(url)
    typer.echo(f"Pushed {counted(moved.files, 'file')} to {shown}. {moved.bytes / 10**6:,.1f} MB had to be sent.")


def pull(url: Url, run: RunPath) -> None:
    """Fetch a pushed run, or bring one up to date."""
    from rlhp.commands import data

    moved = data.pull(url, run)
    typer.echo(f"Pulled {counted(moved.files, 'file')} to {run}. {moved.bytes / 10**6:,.1f} MB had to be fetched.")


def restore(run: RunPath) -> None:
    """Rebuild a damaged database from the run's snapshots."""
    from rlhp.commands import data

    found = data.restore(run)
    taken = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(found.taken_at))
    typer.echo(
        f"Restored the snapshot of {taken}, and read {counted(found.salvaged, 'later label')} from the damaged file."
    )
    typer.echo(f"The run has {counted(found.labels, 'label')}. The damaged file is kept in {found.set_aside}.")
