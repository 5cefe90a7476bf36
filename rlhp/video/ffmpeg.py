"""Start ffmpeg, in a process group of its own, so that Ctrl-C reaches only rlhp."""

import re
import subprocess
import tempfile
from collections.abc import Iterable

import imageio_ffmpeg

from rlhp.errors import RlhpError

MOST_SECONDS = 900  # for one call that is given no frames
CUT_SHORT = b"partial file|ended prematurely|Packet corrupt"  # it says so, and yet succeeds


class Unreadable(RlhpError):
    """Its message is a clause about the file."""


def _command(arguments: Iterable[object], level: str = "error") -> list[str]:
    return [imageio_ffmpeg.get_ffmpeg_exe(), "-nostdin", "-hide_banner", "-v", level, *map(str, arguments)]


def _complaint(said: bytes) -> str:
    return (
        re.sub(r"\[.*? @ \w+\] ", "", said.decode(errors="replace")).partition("\n")[0][:100].rstrip(".")
        or "it was stopped"
    )


def _finished(command: list[str], failures: bytes) -> subprocess.CompletedProcess[bytes]:
    try:
        done = subprocess.run(command, capture_output=True, timeout=MOST_SECONDS, process_group=0)
    except subprocess.TimeoutExpired:
        raise Unreadable(f"ffmpeg took over the limit of {MOST_SECONDS} s") from None
    if done.returncode or re.search(failures, done.stderr):
        raise Unreadable(f"ffmpeg failed on it ({_complaint(done.stderr)})")
    return done


def run(*arguments: object, urgent: bool = True, strict: bool = False) -> bytes:
    """Its output. Unless `strict`, what it complains of but gets past is no failure, as it is none for a player."""
    command = _command(arguments, "error" if strict else "warning")
    return _finished(command if urgent else ["nice", *command], b"." if strict else CUT_SHORT).stdout


def log_of(*arguments: object) -> str:
    """All that it says, as of the frames that pass a `showinfo` filter."""
    return _finished(_command(arguments, "info"), CUT_SHORT).stderr.decode(errors="replace")


def feed(frames: Iterable[bytes], *arguments: object) -> None:
    """Give it each frame as it is made. The arguments name `pipe:0` as the input."""
    with tempfile.TemporaryFile() as said:
        process = subprocess.Popen(_command(arguments), stdin=subprocess.PIPE, stderr=said, process_group=0)
        try:
            assert process.stdin
            for frame in frames:
                try:
                    process.stdin.write(frame)
                except BrokenPipeError:  # it has ended, and said why
                    break
        except BaseException:
            process.kill()
            raise
        finally:
            process.communicate()
        if process.returncode:
            said.seek(0)
            raise RlhpError(f"ffmpeg wrote no video ({_complaint(said.read())}). Check that the disk has room")
