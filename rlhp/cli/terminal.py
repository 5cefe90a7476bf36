"""What a running command shows, and how it stops."""

import contextlib
import functools
import logging
import os
import shlex
import shutil
import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import rich.progress
import typer
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rlhp.runs.progress import Progress
from rlhp.types import Value
from rlhp.wording.progress import message, standing, tally, verdict

if TYPE_CHECKING:
    from rlhp.runs import console

INTERRUPTED = 130
LINE_SECONDS = 5.0  # between lines, where there is no terminal to redraw
LINK_TITLES = {"owner": "Your link:", "labeler": "For labelers (it can label, and nothing else):"}


class Terminal(contextlib.AbstractContextManager["Terminal"]):
    """Progress bars on a terminal, and an occasional line in a log. Both go to standard error."""

    def __init__(self) -> None:
        self.last: Progress | None = None
        self.showed_links = False
        self._console = Console(stderr=True)
        self._live = Live(console=self._console, auto_refresh=False, redirect_stdout=False)
        self._written: tuple[Progress | None, float] = (None, 0.0)

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def console(self, stop: threading.Event, page: tuple[Any, ...], *, stay: bool = False) -> "console.Console":
        """For a session. `page` has the fields of a PageOptions. With someone at the terminal, it stays up."""
        from rlhp.app.launch import PageOptions, PageServer
        from rlhp.runs import console

        attended = sys.stdin is not None and sys.stdin.isatty() and sys.stdout.isatty()
        made = console.Console(show_progress=self.show_progress, stop=stop, stay=stay or attended)
        if console.in_studio.get():  # which serves every run's page itself
            return made
        return replace(made, page=functools.partial(PageServer, options=PageOptions(*page), show_links=self.show_links))

    def show_links(self, links: Mapping[Any, str]) -> None:
        self.showed_links = True
        self._live.update(Text(), refresh=True)
        self._live.stop()
        for role, link in links.items():
            if role in LINK_TITLES:
                typer.echo(LINK_TITLES[role] if len(links) > 1 else "Open this link to label:", err=True)
            typer.echo(link if role in LINK_TITLES else f"Participants: {link}")

    def show_progress(self, progress: Progress) -> None:
        self.last = progress
        if self._console.is_terminal:
            self._live.start()
            self._live.update(_bars(progress), refresh=True)
            return
        written, when = self._written
        last_word = progress.state in ("finished", "stopped")
        if progress != written and progress.state != "failed" and (last_word or time.monotonic() > when + LINE_SECONDS):
            self._written = progress, time.monotonic()
            counts = [f"{done:,}{f'/{total:,}' * (done <= total)} {name}" for name, done, total in _counts(progress)]
            typer.echo(f"[{', '.join(counts)}] {message(progress)}", err=True)


def _counts(progress: Progress) -> list[tuple[str, int, int]]:
    both = (
        ("labels", progress.labels, progress.label_budget),
        (progress.unit or "", progress.steps, progress.step_budget),
    )
    return [(name, done, total) for name, done, total in both if total]


def _bars(progress: Progress) -> Group:
    table = Table.grid(padding=(0, 1))
    for name, done, total in _counts(progress):
        bar = ProgressBar(total, done, width=36, complete_style="blue")
        table.add_row(name.capitalize(), bar, tally(done, total, ""))
    said = [standing(progress), *([verdict(progress.verdict)] if progress.verdict else [])]
    said += ["The page stays open until you press Ctrl-C."] * progress.stays_up
    return Group(table, Text("" if progress.state == "failed" else " ".join(said)))


def track(items: Iterable[Value], total: int, doing: str, /) -> Iterator[Value]:
    """A bar on a terminal, and an occasional line in a log."""
    if (console := Console(stderr=True)).is_terminal:
        yield from rich.progress.track(items, doing, total, console=console, transient=True)
        return
    written = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() > written + LINE_SECONDS:
            written = time.monotonic()
            typer.echo(f"[{done:,}/{total:,}] {doing}.", err=True)
        yield item


def printable(text: str) -> str:
    """A file's name must not steer the terminal."""
    return "".join(char if char.isprintable() else "?" for char in text)


@contextlib.contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    """A scheduler's SIGTERM, or a closed terminal, asks the work to save and stop."""
    stop, pid = threading.Event(), os.getpid()

    def handle(number: int, _: object) -> None:
        if os.getpid() == pid:
            stop.set()
        else:  # a process that the environment forked has inherited this, and must still end
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    wanted = [one for one in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(one) != signal.SIG_IGN]
    before = {one: signal.signal(one, handle) for one in wanted}
    try:
        yield stop
    finally:
        for one, handler in before.items():
            signal.signal(one, handler)


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """At the level of file descriptors, so that it holds for C libraries too."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def command_again() -> str:
    """The command as it was typed, in a form that works from this shell."""
    program = Path(sys.argv[0])
    if program.name == "__main__.py":
        start = [sys.executable, "-m", "rlhp"]
    else:
        start = [program.name if shutil.which(program.name) == str(program) else str(program)]
    return shlex.join(start + sys.argv[1:])


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        sys.stderr.write(f"Warning: {record.getMessage()}\n")  # looked up each time: the bars redirect it


_WARNINGS = _ToStderr(logging.WARNING)


def show_warnings() -> None:
    logging.getLogger("rlhp").addHandler(_WARNINGS)
