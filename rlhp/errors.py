"""The errors that rlhp raises. Each message names the cause and the fix."""

from collections.abc import Iterator
from contextlib import contextmanager


class RlhpError(Exception):
    """Something that rlhp could not do. The message names the cause and the fix."""


class InputError(RlhpError):
    """A setting, file or environment that rlhp cannot use. The command line exits with 2, not 1."""


def describe(error: BaseException) -> str:
    """Someone else's exception, as a phrase for one of our messages."""
    text = " ".join(str(error).split())
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


@contextmanager
def extra(name: str, purpose: str) -> Iterator[None]:
    """Around the imports that one of the package's extras provides."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"{purpose} needs the {name} extra, rlhp[{name}]. In rlhp's folder, run: pip install '.[{name}]'"
        ) from error
