"""The commands that train a run, or serve its page."""

import contextlib
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from rlhp.cli.demos import DEMOS
from rlhp.cli.options import Agent, ConfigFile, Env, RunPath, Seed, Sets, Trust, settings_from
from rlhp.cli.terminal import INTERRUPTED, Terminal, command_again, stop_on_signals
from rlhp.errors import InputError

Task = Annotated[str | None, typer.Option(metavar="TEXT", help="The instructions that labelers see.")]
Labels = Annotated[int | None, typer.Option(metavar="N", help="The label budget. By default, 100.")]
Steps = Annotated[int | None, typer.Option(metavar="N", help="The step budget. By default, 100000.")]
Demos = Annotated[str | None, typer.Option(metavar="FILE", help="Demonstrations: a file, a folder or a URL.")]
Host = Annotated[str | None, typer.Option(metavar="H", help="Share the page on this address, such as 0.0.0.0.")]
Port = Annotated[
    int | None,
    typer.Option(metavar="P", min=0, max=65535, help="By default, the run's last, or the first free from 8501."),
]
AllowHost = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="A proxy's name or URL, with any path. It may start with *.")
]
NoOpen = Annotated[bool, typer.Option("--no-open", help="Do not open a browser.")]


def demo(
    name: Annotated[str, typer.Argument(metavar="[pendulum|backflip]", help="What to teach.")] = "pendulum",
    port: Port = None,
    no_open: NoOpen = False,
) -> None:
    """Teach a pendulum to stand, in runs/demo, or a hopper to do a backflip, in runs/backflip."""
    if name not in DEMOS:
        raise InputError(f"There is no demo called {name}. Choose {' or '.join(DEMOS)}.")
    run, settings = DEMOS[name]
    fresh = not (run / "run.db").exists()
    _train(run, (settings if fresh else {}) | {"labeler": "browser"}, page=(None, port, not no_open))


def studio(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="The folder that the runs are below.")] = Path(),
    host: Host = None,
    port: Port = None,
    allow_host: AllowHost = None,
    no_open: NoOpen = False,
) -> None:
    """Start, steer and compare the runs below a folder, in the browser."""

    def show_link(link: str) -> None:
        typer.echo("Open this link. It is yours alone: each run's Team view has one for labelers.", err=True)
        typer.echo(link)

    with contextlib.suppress(KeyboardInterrupt):
        from rlhp.app.launch import PageOptions
        from rlhp.commands import serving

        serving.studio(folder, PageOptions(host, port, not no_open, tuple(allow_host or ())), show_link)
    typer.echo("\nStopped, with the trainers that it started. Every label is saved.", err=True)
    raise typer.Exit(INTERRUPTED)


def train(
    run: RunPath,
    env: Env = None,
    task: Task = None,
    labeler: Annotated[
        str | None, typer.Option(metavar="browser|synthetic|none", help="Who answers. By default, browser.")
    ] = None,
    labels: Labels = None,
    steps: Steps = None,
    seed: Seed = None,
    config: ConfigFile = None,
    sets: Sets = None,
    demos: Demos = None,
    expert: Annotated[str | None, typer.Option(metavar="SOURCE", help="A trained policy to start from.")] = None,
    trust: Trust = False,
    host: Host = None,
    port: Port = None,
    allow_host: AllowHost = None,
    no_open: NoOpen = False,
    agent: Agent = None,
) -> None:
    """Start a run, or resume it."""
    budgets = {"labels": labels, "steps": steps}
    settings = settings_from(
        config, sets, env=env, task=task, labeler=labeler, agent=agent, seed=seed, demos=demos, expert=expert, **budgets
    )
    from rlhp.teaching.preflight import for_preferences

    _train(run, for_preferences(run, settings), page=(host, port, not no_open, tuple(allow_host or ())), trust=trust)


def label(
    run: RunPath,
    host: Host = None,
    port: Port = None,
    allow_host: AllowHost = None,
    no_open: NoOpen = False,
    new_tokens: Annotated[
        bool, typer.Option("--new-tokens", help="Make new links. The old ones stop working.")
    ] = False,
    task: Task = None,
    labels: Labels = None,
    sets: Sets = None,
) -> None:
    """Label a run's recorded episodes, or serve any run's page without a trainer."""
    from rlhp.commands import serving

    settings = settings_from(None, sets, task=task, labels=labels)
    with stop_on_signals() as stop, Terminal() as terminal:
        console = terminal.console(stop, (host, port, not no_open, tuple(allow_host or ())), stay=True)
        serving.label(run, settings, console, new_tokens=new_tokens)
    raise typer.Exit(INTERRUPTED)


def expert(
    run: RunPath,
    env: Env = None,
    steps: Steps = None,
    seed: Seed = None,
    config: ConfigFile = None,
    sets: Sets = None,
    agent: Agent = None,
) -> None:
    """Train an agent on the environment's own reward."""
    _train(run, settings_from(config, sets, env=env, steps=steps, seed=seed, agent=agent, algorithm="expert"))


def imitate(
    run: RunPath,
    env: Env = None,
    demos: Demos = None,
    algorithm: Annotated[str | None, typer.Option(metavar="bc|gail", help="How to imitate.")] = None,
    steps: Steps = None,
    seed: Seed = None,
    config: ConfigFile = None,
    sets: Sets = None,
    trust: Trust = False,
) -> None:
    """Train an agent from demonstrations alone."""
    from rlhp.teaching.preflight import for_imitation

    settings = settings_from(config, sets, env=env, demos=demos, algorithm=algorithm, steps=steps, seed=seed)
    _train(run, for_imitation(run, settings), trust=trust)


def _train(run: Path, settings: Mapping[str, Any], *, page: tuple[Any, ...] = (), trust: bool = False) -> None:
    terminal = Terminal()
    with contextlib.suppress(KeyboardInterrupt), stop_on_signals() as stop, terminal:
        from rlhp.commands.training import run_trainer

        run_trainer(run, settings, terminal.console(stop, page), trust=trust)
    if terminal.last is None or terminal.last.state != "finished":
        typer.echo(f"\nStopped. Every label is saved. To resume, run:\n  {command_again()}", err=True)
        raise typer.Exit(INTERRUPTED)
    if terminal.showed_links:
        name = shlex.quote(str(run))
        typer.echo(
            f"To see the page again: rlhp label {name}\nTo take the results out: rlhp export {name} DIR", err=True
        )
