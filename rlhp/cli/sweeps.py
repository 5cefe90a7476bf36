"""The commands for many runs."""

import contextlib
from pathlib import Path
from typing import Annotated, Literal

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from rlhp.cli.options import Stochastic
from rlhp.cli.terminal import INTERRUPTED, command_again, stdout_to_stderr, stop_on_signals
from rlhp.errors import RlhpError
from rlhp.plurals import counted


def sweep(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The grid, as TOML.", show_default=False)],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the runs go.", show_default=False)],
    address: Annotated[
        str | None, typer.Option(metavar="RAY", help="A cluster, as HOST:PORT. By default, local.")
    ] = None,
) -> None:
    """Run a grid of trials on Ray. Again, it runs only what is missing."""
    from rlhp.sweeps import running

    console, failed, last = Console(stderr=True), 0, None
    columns = "Trials", BarColumn(complete_style="blue"), MofNCompleteColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=console, disable=not console.is_terminal, redirect_stdout=False)
    task = bar.add_task("", total=None)
    with contextlib.suppress(KeyboardInterrupt), stop_on_signals() as stop, bar:
        for last in running.sweep(file, folder, address=address, stop=stop):
            bar.update(task, completed=last.done, total=last.total)
            failed += last.failure is not None
            outcome = f"{last.name} failed: {last.failure}" if last.failure else last.name
            outcome = outcome or f"{counted(last.total - last.done, 'trial')} to run"
            console.print(
                f"[{last.done}/{last.total}] {outcome}", markup=False, highlight=False, emoji=False, soft_wrap=True
            )
    if last is None or last.done < last.total:
        typer.echo(f"\nStopped. Finished trials are saved. To run the others:\n  {command_again()}", err=True)
        raise typer.Exit(INTERRUPTED)
    if failed:
        raise RlhpError(
            f"{failed} of {counted(last.total, 'trial')} failed, as told above. The same command tries them again."
        )
    typer.echo(f"Finished. For the table, run: rlhp report {folder}")


def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Sweeps or single runs.", show_default=False)],
    kind: Annotated[
        Literal["md", "csv", "tex"], typer.Option("--format", metavar="md|csv|tex", help="The table's format.")
    ] = "md",
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A .png, .pdf or .svg. By default, report.png in the first DIR.")
    ] = None,
    stochastic: Stochastic = False,
) -> None:
    """Print a table of returns for each setting, and plot them."""
    from rlhp.sweeps import reporting
    from rlhp.sweeps.plot import draw
    from rlhp.sweeps.tables import table

    with stdout_to_stderr():  # an environment may print
        settings = reporting.report(folders, stochastic=stochastic)
    typer.echo(table(settings, kind))
    draw(settings, plot := plot or folders[0].expanduser() / "report.png")
    typer.echo(f"The plot is in {plot}", err=True)
