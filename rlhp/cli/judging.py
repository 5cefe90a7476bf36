"""The command that compares two agents."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer
from tabulate import tabulate

from rlhp.cli.options import Env, Json, Sets, Source, Stochastic, Trust, settings_from
from rlhp.cli.terminal import Terminal, printable, stdout_to_stderr, stop_on_signals
from rlhp.cli.training import AllowHost, Host, NoOpen, Port, Task
from rlhp.plurals import counted
from rlhp.wording.progress import verdict


def compare(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A new folder for the answers, or theirs so far.", show_default=False)
    ],
    first: Source,
    second: Source,
    env: Env = None,
    labels: Annotated[
        int | None, typer.Option(metavar="N", help="The most answers to ask for. By default, 50.")
    ] = None,
    labeler: Annotated[
        str | None, typer.Option(metavar="browser|synthetic", help="Who answers. By default, browser.")
    ] = None,
    task: Task = None,
    sets: Sets = None,
    stochastic: Stochastic = False,
    trust: Trust = False,
    host: Host = None,
    port: Port = None,
    allow_host: AllowHost = None,
    no_open: NoOpen = False,
    as_json: Json = False,
) -> None:
    """Have people judge two agents, blind. Stop whenever the result looks clear."""
    settings = settings_from(None, sets, env=env, labels=labels, labeler=labeler, task=task)
    with stop_on_signals() as stop, Terminal() as terminal, stdout_to_stderr() if as_json else nullcontext():
        from rlhp.comparing import command

        console = terminal.console(stop, (host, port, not no_open, tuple(allow_host or ())))
        found = command.compare(folder, (first, second), settings, console, trust=trust, stochastic=stochastic)
    if as_json:
        return typer.echo(json.dumps(command.as_json(found)))
    names = [printable(one.name) for one in (found.agents.first, found.agents.second)]
    if found.win_rate is not None:
        cells = [(printable(name), one.wins, one.ties, one.losses) for name, one in found.labelers.items()]
        typer.echo(tabulate(cells, ("Labeler", names[0], "Tie", names[1]), "plain", disable_numparse=True))
        typer.echo(
            f"\n{names[0]} has a win rate of {found.win_rate:.0%} in {counted(found.record.labels, 'answer')}, a tie "
            f"counting half. The 95% interval is {found.interval[0]:.1%} to {found.interval[1]:.1%}."
        )
    typer.echo(printable(verdict(found.verdict)))
