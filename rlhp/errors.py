"""The errors that rlhp raises. Each message names the cause and the fix."""

import re
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

URL_SECRETS = re.compile(r"""(://)(?:[^/\s]*@)?([^\s?]*)(?:\?[^\s'")]*[^\s'").,:;])?""")


def without_secrets(text: str) -> str:
    """A URL's password and query may hold a key, so neither goes into a message or a file that is handed on."""
    if re.fullmatch(r"[a-z][a-z0-9+]*://\S*", text):
        return re.sub(r"(?<=://)[^/]*@|\?.*", "", text)
    return URL_SECRETS.sub(r"\1\2", text)


class RlhpError(Exception):
    """Something that rlhp could not do. The message names the cause and the fix."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(without_secrets(one) if isinstance(one, str) else one for one in args))

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows. A traceback helps only where it leads into the user's own code."""
        place = place_of(self.__cause__) if self.__cause__ else ""
        return [str(self)] if place in str(self) else [str(self), place]


class Interrupted(KeyboardInterrupt):
    """Training was interrupted. It is still a KeyboardInterrupt, so that a notebook runs no further cells."""

    def _render_traceback_(self) -> list[str]:
        return [str(self)]


class InputError(RlhpError):
    """A setting, file or environment that rlhp cannot use. The command line exits with 2, not 1."""


def require_posix() -> None:
    if sys.platform == "win32":
        raise InputError("rlhp needs Linux or macOS. On Windows, install it inside WSL: run `wsl --install` first.")


def describe(error: BaseException) -> str:
    """Someone else's exception, as a phrase for one of our messages."""
    text = " ".join(str(error).split())
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def place_of(error: BaseException) -> str:
    """Where it was raised, as a line for one of our messages. An exception's own text may be empty."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"Found at {error.filename}:{error.lineno}"
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.name != "__getattr__" and not frame.filename.startswith("<frozen ")]
    return "".join(f"Raised in {frame.name}, at {frame.filename}:{frame.lineno}" for frame in own[-1:])


@contextmanager
def extra(name: str, purpose: str) -> Iterator[None]:
    """Around the imports that one of the package's extras provides."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"{purpose} needs the {name} extra, rlhp[{name}]. In rlhp's folder, run: pip install '.[{name}]'"
        ) from error


def some(names: Iterable[object], most: int = 10) -> str:
    """A list for a message. Numbers are short as ranges, so nearly all of them are named."""
    runs: list[list[object]] = []
    for name in names:
        if isinstance(name, int) and runs and runs[-1][-1] == name - 1:
            runs[-1].append(name)
        else:
            runs.append([name])
    shown = ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs[:most])
    return shown + (f" and {sum(map(len, runs[most:])):,} more" if runs[most:] else "")
