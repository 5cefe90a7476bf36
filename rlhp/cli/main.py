"""The `rlhp` command. Heavy modules are imported inside each command, so that `--help` is quick."""

import contextlib
import json
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from rlhp.cli.terminal import INTERRUPTED, Terminal, command_again, show_warnings, stdout_to_stderr, stop_on_signals
from rlhp.errors import InputError, RlhpError

DEMO_RUN = Path("runs/demo")
DEMO = {
    "env": "Pendulum-v1",
    "task": "Teach the pendulum to stand upright and stay there. "
    "Choose the clip that spends more time near the top. If they are alike, choose the calmer one.",
    "labeler": "browser",
    "labels": 60,
    "steps": 100_000,
}

cli = typer.Typer(
    help="Teach a reinforcement-learning agent by saying which of two clips is better.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="The run's folder.", show_default=False)]
Source = Annotated[str, typer.Argument(metavar="SOURCE", help="A run or an export.", show_default=False)]
Env = Annotated[str | None, typer.Option(metavar="ID", help="A Gymnasium id, or module:Id for your own.")]
Steps = Annotated[int | None, typer.Option(metavar="N", help="The step budget. By default, 100000.")]
Seed = Annotated[int | None, typer.Option(metavar="N", help="The random seed.")]
ConfigFile = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="Settings, as TOML.")]
Sets = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="One setting. May be repeated.")]
Host = Annotated[str | None, typer.Option(metavar="H", help="Share the page on this address, such as 0.0.0.0.")]
Port = Annotated[
    int | None, typer.Option(metavar="P", min=0, max=65535, help="By default, the first free one from 8501.")
]
AllowHost = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="A further name that the page answers to, such as a proxy's.")
]
NoOpen = Annotated[bool, typer.Option("--no-open", help="Do not open a browser.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on standard output.")]


@cli.command()
def demo(port: Port = None, no_open: NoOpen = False) -> None:
    """Teach a pendulum to stand, in runs/demo."""
    fresh = not (DEMO_RUN / "run.db").exists()
    _train(DEMO_RUN, DEMO if fresh else {"labeler": "browser"}, None, port, no_open, None)


@cli.command()
def train(
    run: RunPath,
    env: Env = None,
    task: Annotated[str | None, typer.Option(metavar="TEXT", help="The instructions that labelers see.")] = None,
    labeler: Annotated[
        str | None, typer.Option(metavar="browser|synthetic|none", help="Who answers. By default, browser.")
    ] = None,
    labels: Annotated[int | None, typer.Option(metavar="N", help="The label budget. By default, 100.")] = None,
    steps: Steps = None,
    seed: Seed = None,
    config: ConfigFile = None,
    sets: Sets = None,
    host: Host = None,
    port: Port = None,
    allow_host: AllowHost = None,
    no_open: NoOpen = False,
) -> None:
    """Start a run, or resume it."""
    settings = _settings(config, sets, env=env, task=task, labeler=labeler, labels=labels, steps=steps, seed=seed)
    _train(run, settings, host, port, no_open, allow_host)


@cli.command()
def label(
    run: RunPath,
    host: Host = None,
    port: Port = None,
    allow_host: AllowHost = None,
    no_open: NoOpen = False,
    new_tokens: Annotated[
        bool, typer.Option("--new-tokens", help="Make new links. The old ones stop working.")
    ] = False,
) -> None:
    """Serve a run's page, without a trainer."""
    from rlhp.api.runs import serve_page
    from rlhp.app.launch import PageOptions

    options = PageOptions(host, port, not no_open, tuple(allow_host or ()))
    with stop_on_signals() as stop, Terminal() as terminal:
        serve_page(run, options, new_tokens=new_tokens, show_links=terminal.show_links, stop=stop)
    raise typer.Exit(INTERRUPTED)


@cli.command()
def status(run: RunPath, as_json: Json = False) -> None:
    """Say where a run stands."""
    from rlhp.api.runs import open_run

    def lines(found: Mapping[str, Any]) -> dict[str, str]:
        accuracy = found["accuracy"]
        return {
            "State": f"{found['state']}. {found['message']}",
            "Environment": found["env"] or "none",
            "Labels": f"{found['labels']:,} of {found['label_budget']:,} "
            f"({found['skips']:,} skipped, {found['pending']:,} pending)",
            "Steps": f"{found['steps']:,} of {found['step_budget']:,}, in {found['rounds']:,} rounds",
            "Accuracy": "not known yet"
            if accuracy is None
            else f"{accuracy:.0%} of new labels predicted before training on them",
        }

    _report(lambda: open_run(run).status(), lines, as_json)


@cli.command()
def evaluate(
    source: Source,
    env: Env = None,
    episodes: Annotated[int, typer.Option(metavar="N", help="Episodes to play.")] = 10,
    seed: Annotated[int, typer.Option(metavar="N", help="The first episode's seed.")] = 0,
    as_json: Json = False,
) -> None:
    """Score an agent on the environment's own reward."""
    from rlhp.api import models

    _report(
        lambda: models.evaluate(source, env=env, episodes=episodes, seed=seed),
        lambda found: {
            "Return": f"{found['mean_return']:,.1f} ± {found['std_return']:,.1f} over {found['episodes']:,} episodes"
        },
        as_json,
    )


@cli.command()
def expert(
    run: RunPath, env: Env = None, steps: Steps = None, seed: Seed = None, config: ConfigFile = None, sets: Sets = None
) -> None:
    """Train PPO on the environment's own reward."""
    _train(run, _settings(config, sets, env=env, steps=steps, seed=seed, algorithm="expert"), None, None, True, None)


def _settings(file: Path | None, assignments: list[str] | None, **flags: Any) -> dict[str, Any]:
    """Flags win over --set, which wins over the file."""
    from rlhp.config import Config, merge, parse_assignment, read_settings

    settings = read_settings(file) if file else {}
    for assignment in assignments or ():
        settings = merge(settings, parse_assignment(assignment))
    settings |= {key: value for key, value in flags.items() if value is not None}
    Config(**settings)
    return settings


def _train(
    run: Path, settings: Mapping[str, Any], host: str | None, port: int | None, no_open: bool, allowed: list[str] | None
) -> None:
    terminal = Terminal()
    with contextlib.suppress(KeyboardInterrupt), stop_on_signals() as stop, terminal:
        from rlhp.api.training import Console, run_trainer
        from rlhp.app.launch import PageOptions

        page = PageOptions(host, port, not no_open, tuple(allowed or ()))
        attended = sys.stdin is not None and sys.stdin.isatty() and sys.stdout.isatty()
        run_trainer(run, settings, Console(page, terminal.show_links, terminal.show_progress, stop, stay=attended))
    if terminal.last is None or terminal.last.state != "finished":
        typer.echo(f"\nStopped. Every label is saved. To resume, run:\n  {command_again()}", err=True)
        raise typer.Exit(INTERRUPTED)


def _report(
    work: Callable[[], Mapping[str, Any]], lines: Callable[[Mapping[str, Any]], Mapping[str, str]], as_json: bool
) -> None:
    with stdout_to_stderr():  # an environment may print
        found = work()
    if as_json:
        typer.echo(json.dumps(found))
        return
    table = lines(found)
    for title, text in table.items():
        typer.echo(f"{title:<{max(map(len, table))}}  {text}")


def main() -> None:
    show_warnings()
    try:
        cli(prog_name="rlhp")
    except RlhpError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        typer.echo(
            f"Error: {error.strerror or error}{place}. No label is lost: fix that, and run the command again.", err=True
        )
        sys.exit(1)
