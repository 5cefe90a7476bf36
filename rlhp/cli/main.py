"""The `rlhp` command. Heavy modules are imported inside each command, so that `--help` is quick."""

import atexit
import contextlib
import errno
import faulthandler
import gc
import io
import os
import sys
from collections.abc import Callable, Iterator
from typing import Annotated

import typer

from rlhp.cli import data, inspect, judging, sweeps, training
from rlhp.cli.terminal import show_warnings
from rlhp.errors import InputError, RlhpError, describe, place_of, require_posix

COMMANDS: list[Callable[..., None]] = [
    *(
        training.demo,
        training.studio,
        inspect.check,
        training.train,
        training.label,
        inspect.status,
        inspect.explain,
        inspect.evaluate,
        inspect.watch,
    ),
    *(judging.compare, data.import_, data.fit, data.score, data.export),
    *(training.expert, inspect.record, training.imitate),
    *(sweeps.sweep, sweeps.report, data.push, data.pull, data.restore),
]
ADVICE = dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), "make room on the disk")
ADVICE |= dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), "use a folder that you may write to")

cli = typer.Typer(
    help="Teach a reinforcement-learning agent by saying which of two clips is better.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib import metadata

        typer.echo(f"rlhp {metadata.version('rlhp')}")
        raise typer.Exit


@cli.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@contextlib.contextmanager
def _exits_are_failures() -> Iterator[None]:
    """An environment that calls sys.exit(0) would otherwise make unfinished work look done."""
    try:
        yield
    except SystemExit as error:
        raise RlhpError(
            f"Code that rlhp ran called sys.exit({error.code!r}) before the work was done.\n{place_of(error)}\n"
            "No label is lost: take that call out, and run the command again."
        ) from None


for command in COMMANDS:
    cli.command(command.__name__.rstrip("_"), short_help=command.__doc__)(_exits_are_failures()(command))


def main() -> None:
    # Collecting garbage among the objects that torch's import makes costs a second, at the start and at the exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # Threads that spin while they wait are several times slower as soon as anything else wants a core.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    faulthandler.enable(sys.__stderr__ or 2, all_threads=False)  # a simulator that crashes says nothing itself
    show_warnings()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a name that the terminal's encoding lacks is no reason to fail
    try:
        require_posix()
        cli(prog_name="rlhp")
    except RlhpError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except MemoryError as error:
        typer.echo(
            f"Error: The memory ran out ({describe(error)}). No label is lost: lower ppo.n_steps, ppo.n_envs, "
            "sac.buffer_size or reward.hidden, and run the command again.",
            err=True,
        )
        sys.exit(1)
    except OSError as error:
        cause = f"{error.strerror or error}" + (f" ({error.filename})" if error.filename else "")
        advice = ADVICE.get(error.errno or 0, "fix that")
        typer.echo(f"Error: {cause}. No label is lost: {advice}, and run the command again.", err=True)
        sys.exit(1)
