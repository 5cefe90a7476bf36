"""The commands that the studio runs. Each is the one that the page shows, given as a list and never to a shell."""

import itertools
import os
import runpy
import shlex
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from rlhp.errors import describe
from rlhp.runs.console import in_studio
from rlhp.subprocesses import Ready, Subprocess

OUTPUT_BYTES = 20_000  # of the end of a job's log, that are read
LINE_LENGTH = 56
STOPPED = 130  # the exit code of a command that was asked to stop
Arguments = Sequence[str]


def as_typed(commands: Sequence[Arguments]) -> str:
    """A long command goes on in the next line before an option, where a browser would break one in two."""
    lines = []
    for arguments in commands:
        lines.append("rlhp")
        for word, following in itertools.pairwise([*map(shlex.quote, arguments), ""]):
            if word.startswith("--") and len(f"{lines[-1]} {word} {following}") > LINE_LENGTH:
                lines[-1:] = [f"{lines[-1]} \\", " "]
            lines[-1] += f" {word}"
    return "\n".join(lines)


def path_argument(name: str) -> str:
    """A folder's name may look like an option, a home or a URL."""
    return name if name[0].isalnum() and ":" not in name else f"./{name}"


def option(flag: str, value: object) -> list[str]:
    return [f"{flag}={value}"] if str(value).startswith("-") else [flag, str(value)]


@dataclass(frozen=True)
class Work:
    """What a child process is told."""

    root: Path
    call: Callable[[], None]

    def __call__(self, _: Ready) -> None:
        sys.path.append(str(Path.cwd()))  # a run that was begun from there may name a module in it
        os.chdir(self.root)
        in_studio.set(True)
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that Cancel is a Ctrl-C, and no failure
        self.call()


@dataclass(frozen=True)
class Command:
    arguments: Arguments

    def __call__(self) -> None:
        sys.argv = ["rlhp", *self.arguments]
        runpy.run_module("rlhp", run_name="__main__")


class Job:
    """Calls in turn, each in a process of its own, until one fails. They end with the studio, however that ends."""

    def __init__(self, root: Path, calls: Sequence[Callable[[], None]], log: Path) -> None:
        self._log, self._lock = log, threading.Lock()
        self._child: Subprocess | None = None
        self.interrupted = False
        self.failure: str | None = None
        log.unlink(missing_ok=True)
        self._thread = threading.Thread(target=self._run, args=[[Work(root, call) for call in calls]], daemon=True)
        self._thread.start()

    @property
    def running(self) -> bool:
        return self._thread.is_alive()

    @property
    def succeeded(self) -> bool:
        return not (self.running or self.interrupted or self.failure)

    @property
    def output(self) -> str:
        try:
            with self._log.open("rb") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - OUTPUT_BYTES, 0))
                return file.read().decode(errors="replace")
        except FileNotFoundError:
            return ""

    def _run(self, works: Sequence[Work]) -> None:
        try:
            for work in works:
                with self._lock:
                    if self.interrupted:
                        return
                    child = self._child = Subprocess("job", work, log=self._log)
                code = child.wait()
                child.stop()
                if code:
                    self.failure = None if self.interrupted or code == STOPPED else self._reason(code)
                    self.interrupted = self.failure is None
                    return
        except OSError as error:
            self.failure = f"It could not be started: {describe(error)}"

    def _reason(self, code: int) -> str:
        _, found, message = f"\n{self.output}".rpartition("\nError: ")
        if found:
            return message.strip()
        how = f"was killed by signal {-code}" if code < 0 else f"ended with exit code {code}"
        return "\n".join([f"It {how}. No label is lost. Its last lines were:", *self.output.splitlines()[-6:]])

    def interrupt(self) -> None:
        """It saves, and ends in its own time."""
        with self._lock:
            self.interrupted = self.interrupted or self.running
            if self._child:
                self._child.interrupt()

    def wait(self, seconds: float) -> None:
        self._thread.join(max(seconds, 0))
