"""Child processes that end with their parent, however the parent ends.

The parent hands over a function to call, and hears once whether it got going. After that they share only
the run folder. The child watches its standard input, which the system closes when the parent dies.
"""

import contextlib
import functools
import json
import os
import pickle
import select
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import cloudpickle

from rlhp.errors import InputError, RlhpError, describe

GRACE_SECONDS = 3.0
MOST_STARTS = 20  # of a child that is killed from outside each time, as when memory is short
LOG_BYTES = 1_000_000
BOOT = "import json, sys; sys.path[:] = json.loads(sys.argv[2]); from rlhp.subprocesses import _main; _main()"
Ready = Callable[[Any], None]


def cores() -> int:
    """Those that this process should use. A sweep or a cluster's scheduler says so with OMP_NUM_THREADS."""
    usable = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    told = os.environ.get("OMP_NUM_THREADS", "")
    return min(int(told), usable) or 1 if told.isdecimal() else usable


def sendable(work: object, name: str) -> bytes:
    try:
        return cloudpickle.dumps(work)
    except Exception as error:
        raise InputError(
            f"The environment cannot be sent to the {name}'s process ({describe(error)}). "
            "Open files, locks and connections inside the factory, not outside it."
        ) from error


class Subprocess:
    """Runs `work(ready)` in a new interpreter. `work` calls `ready(answer)` once it is up."""

    def __init__(
        self,
        name: str,
        work: Callable[[Ready], None],
        *,
        log: Path | None = None,
        environ: Mapping[str, str] | None = None,
        pass_fds: Sequence[int] = (),
    ) -> None:
        job = sendable(work, name)
        self._start = functools.partial(self._spawn, name, job, log, environ, pass_fds)
        self._start()

    def _spawn(
        self, name: str, job: bytes, log: Path | None, environ: Mapping[str, str] | None, pass_fds: Sequence[int]
    ) -> None:
        self._answers, theirs = os.pipe()
        with _open_log(log) as output:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", BOOT, f"rlhp-{name}", json.dumps(list(map(str, sys.path))), str(theirs)],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                env=environ,
                pass_fds=(theirs, *pass_fds),
                start_new_session=True,  # Ctrl-C reaches the parent alone, which then stops its children
            )
        os.close(theirs)
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            pickle.dump(job, self._process.stdin)
            self._process.stdin.flush()

    def wait_until_ready(self, seconds: float, *, tries: int = MOST_STARTS) -> Any:
        """The child's answer. If it failed instead, raises RlhpError with its reason."""
        if not select.select([self._answers], [], [], seconds)[0]:
            raise RlhpError(f"it did not answer within {seconds:.0f} seconds")
        with open(self._answers, closefd=False) as answers:
            line = answers.readline()
        if not line and tries > 1 and self._process.wait() == -signal.SIGKILL:  # from outside, so not its fault
            self.stop()
            self._start()
            return self.wait_until_ready(seconds, tries=tries - 1)
        if not line:
            raise RlhpError(f"it crashed, with exit code {self._process.wait()}")
        failure, answer = json.loads(line)
        if failure:
            raise (InputError if failure == InputError.__name__ else RlhpError)(answer)
        return answer

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def wait(self) -> int:
        """Its exit code, once it has ended."""
        return self._process.wait()

    def interrupt(self) -> None:
        """Ask it to end, in its own time."""
        self._process.terminate()

    def stop(self) -> None:
        """End the child and whatever it started."""
        if self._process.stdin is None or self._process.stdin.closed:
            return
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(GRACE_SECONDS)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        os.close(self._answers)


def _open_log(log: Path | None) -> Any:
    if log is None:
        return contextlib.nullcontext(subprocess.DEVNULL)
    log.parent.mkdir(exist_ok=True)
    return log.open("wb" if log.exists() and log.stat().st_size > LOG_BYTES else "ab")


def _main() -> None:
    job = pickle.load(sys.stdin.buffer)
    answers = int(sys.argv[3])
    os.set_inheritable(answers, False)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    threading.Thread(target=_end_with_parent, daemon=True).start()

    def tell(failure: str | None, answer: Any) -> None:
        with contextlib.suppress(BrokenPipeError):
            os.write(answers, json.dumps([failure, answer]).encode() + b"\n")

    try:
        pickle.loads(job)(lambda answer: tell(None, answer))
    except Exception as error:
        traceback.print_exc()
        tell(type(error).__name__, str(error) if isinstance(error, RlhpError) else describe(error))
        sys.exit(1)


def _end_with_parent() -> None:
    while os.read(0, 1024):
        pass
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    os.killpg(0, signal.SIGKILL)
