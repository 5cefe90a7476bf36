"""The arguments that several commands share, and the two ways to print a result."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
from tabulate import tabulate

from rlhp.cli.terminal import stdout_to_stderr

RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="The run's folder.", show_default=False)]
Source = Annotated[
    str,
    typer.Argument(
        metavar="SOURCE",
        help="A run, RUN@N for its round N, an export, an SB3 zip, an RL Zoo folder, hf://org/name, or a URL.",
        show_default=False,
    ),
]
Env = Annotated[str | None, typer.Option(metavar="ID", help="A Gymnasium id, or module:Id for your own.")]
Agent = Annotated[
    str | None, typer.Option(metavar="ppo|sac", help="The RL algorithm. By default, ppo. Try sac for a robot.")
]
Seed = Annotated[int | None, typer.Option(metavar="N", help="The random seed. By default, 0.")]
ConfigFile = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="Settings, as TOML.")]
Sets = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="One setting. May be repeated.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on standard output.")]
Stochastic = Annotated[
    bool, typer.Option("--stochastic", help="Sample the agent's actions, in place of taking its most likely one.")
]
Trust = Annotated[bool, typer.Option("--trust", help="Let a file run code, where it cannot be read otherwise.")]


def settings_from(file: Path | None, assignments: list[str] | None, **flags: Any) -> dict[str, Any]:
    """Flags win over --set, which wins over the file."""
    from rlhp.config.files import parse_assignment, read_settings
    from rlhp.config.merging import merge
    from rlhp.config.schema import Config

    settings = read_settings(file) if file else {}
    for assignment in assignments or ():
        settings = merge(settings, parse_assignment(assignment))
    settings |= {key: value for key, value in flags.items() if value is not None}
    Config(**settings)
    return settings


def show(
    work: Callable[[], Mapping[str, Any]], lines: Callable[[Mapping[str, Any]], Mapping[str, str]], as_json: bool
) -> None:
    with stdout_to_stderr():  # an environment may print
        found = work()
    if as_json:
        typer.echo(json.dumps(found))
        return
    typer.echo(tabulate(lines(found).items(), tablefmt="plain", disable_numparse=True))
