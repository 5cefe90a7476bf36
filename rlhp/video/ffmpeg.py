"""Start ffmpeg, in a process group of its own, so that Ctrl-C reaches only rlhp."""

import re
import subprocess
import tempfile
from collections.abc import Iterable

import imageio_ffmpeg

from rlhp.errors import RlhpError

MOST_SECONDS = 900  # for one call that is given no frames


class Unreadable(RlhpError):
    """Its message is a clause about the file."""


def _command(arguments: Iterable[object]) -> list[str]:
    return [imageio_ffmpeg.get_ffmpeg_exe(), "-nostdin", "-v", "error", *map(str, arguments)]


def _complaint(said: bytes) -> str:
    return (
        re.sub(r"\[.*? @ \w+\] ", "", said.decode(errors="replace")).partition("\n")[0][:100].rstrip(".")
        or "it was stopped"
    )


def run(*arguments: object, urgent: bool = True) -> bytes:
    """Its output. ffmpeg succeeds on a file that is cut short, so anything that it complains of counts as a failure."""
    command = _command(arguments) if urgent else ["nice", *_command(arguments)]
    try:
        done = subprocess.run(command, capture_output=True, timeout=MOST_SECONDS, process_group=0)
    except subprocess.TimeoutExpired:
        raise Unreadable(f"ffmpeg took over the limit of {MOST_SECONDS} s") from None
    if done.returncode or done.stderr:
        raise Unreadable(f"ffmpeg failed on it ({_complaint(done.stderr)})")
    return done.stdout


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
