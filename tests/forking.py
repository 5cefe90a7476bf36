"""Run `python -m rlhp` as a fork of a process that has already imported torch, which saves two seconds each time.

The fork has its own folder, environment and output, and ends as any interpreter does. test_install.py and the README's
examples start from nothing.
"""

import functools
import gc
import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

PRELOADED = ("rlhp.cli.main", "rlhp.teaching.assembly", "rlhp.commands.exporting", "rlhp.recordings.ranker")
READ_AT_START = ("PYTHON", "LANG", "LC_", "OMP_")  # a change to such a variable takes another server
_lock = threading.Lock()


@functools.cache
def _server(*variables):
    env = {name: value for name, value in os.environ.items() if not name.startswith(READ_AT_START)} | dict(variables)
    return subprocess.Popen([sys.executable, __file__], env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


class Fork:
    """The part of `subprocess.Popen` that the tests use."""

    def __init__(self, arguments, *, stdout, stderr, cwd, env):
        self._server = _server(*sorted(item for item in env.items() if item[0].startswith(READ_AT_START)))
        self.pid, self.returncode = self._ask([arguments, stdout, stderr, str(Path(cwd or ".").resolve()), env]), None

    def _ask(self, request):
        with _lock:
            self._server.stdin.write(json.dumps(request).encode() + b"\n")
            self._server.stdin.flush()
            return json.loads(self._server.stdout.readline())

    def poll(self):
        if self.returncode is None:
            self.returncode = self._ask(self.pid)
        return self.returncode

    def wait(self, timeout=240):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("rlhp", timeout)
            time.sleep(0.02)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    terminate = functools.partialmethod(send_signal, signal.SIGTERM)
    kill = functools.partialmethod(send_signal, signal.SIGKILL)


def _serve():
    """Answer a command with its fork's id, and an id with its exit code. Only a fork returns, with its command."""
    for line in sys.stdin:
        if isinstance(request := json.loads(line), int):
            ended, status = os.waitpid(request, os.WNOHANG)
            answer = os.waitstatus_to_exitcode(status) if ended else None
        elif (answer := os.fork()) == 0:
            return request
        os.write(1, json.dumps(answer).encode() + b"\n")
    os._exit(0)


def _become(arguments, stdout, stderr, cwd, env):
    for number, path in enumerate((os.devnull, stdout, stderr)):
        os.dup2(opened := os.open(path, os.O_RDWR), number)
        os.close(opened)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if not sys.flags.safe_path:
        sys.path[0] = cwd
    sys.argv[1:] = arguments
    runpy.run_module("rlhp", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    gc.disable()
    for name in PRELOADED:
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    _become(*_serve())
