"""The state of each clip's video, kept in the files themselves, so that deleting videos/ is harmless.

12.mp4     filmed           12.tries   being filmed; its size counts the tries
12.failed  why it was not   wanted/12  the page has asked for it
"""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock, Timeout
from sqlite_utils import Database

from rlhp.storage import clips, files, queries, rounds
from rlhp.storage.folder import RunFolder, VideoId

EPISODES_KEPT = 100  # videos of whole recorded episodes, so that the run never comes to hold the data set
NEW_EPISODE = "new"  # stands for a video of the newest agent that has yet to be played
STARTS = "starts"  # and for several, from the same starts for every agent


@dataclass(frozen=True)
class Videos:
    folder: RunFolder

    def _marker(self, clip_id: VideoId, kind: str) -> Path:
        return self.folder.video(clip_id).with_suffix(f".{kind}")

    @property
    def scratch(self) -> Path:
        """For a video whose clip has no id yet."""
        return self.folder.videos / f"{files.PARTIAL}live.mp4"

    @property
    def trial(self) -> Path:
        """For a few frames that prove that filming works."""
        return self.folder.logs / f"{files.PARTIAL}{os.getpid()}-trial.mp4"

    @property
    def lock(self) -> BaseFileLock:
        """Held by the one renderer that films for the run."""
        return files.lock(self.folder.path / ".renderer.lock")

    def has_renderer(self) -> bool:
        try:
            with self.lock.acquire(timeout=0):
                return False
        except Timeout:
            return True

    def is_filmed(self, clip_id: VideoId) -> bool:
        return self.folder.video(clip_id).exists()

    def stages(self, db: Database) -> list[rounds.Stage]:
        """The rounds whose agent has been filmed, oldest first."""
        return [stage for stage in rounds.showcases(db) if self.is_filmed(stage.showcase)]

    def failure(self, clip_id: VideoId) -> str | None:
        try:
            return self._marker(clip_id, "failed").read_text()
        except FileNotFoundError:
            return None

    def is_settled(self, clip_id: VideoId) -> bool:
        return self.is_filmed(clip_id) or self.failure(clip_id) is not None

    def count_try(self, clip_id: VideoId) -> int:
        self.folder.videos.mkdir(exist_ok=True)
        with self._marker(clip_id, "tries").open("ab") as tries:
            tries.write(b".")
            return tries.tell()

    def settle(self, clip_id: VideoId, *, failure: str | None, again: bool = False) -> None:
        """With `again`, it stays wanted."""
        if failure is not None:
            files.write(self._marker(clip_id, "failed"), failure.encode(errors="replace"))
        self._marker(clip_id, "tries").unlink(missing_ok=True)
        if not again:
            (self.folder.videos / "wanted" / str(clip_id)).unlink(missing_ok=True)

    def request(self, clip_id: VideoId) -> None:
        """Have a clip filmed that someone wants to see."""
        if not self.is_settled(clip_id):
            with contextlib.suppress(OSError):
                self.folder.videos.mkdir(exist_ok=True)
                (self.folder.videos / "wanted").mkdir(exist_ok=True)
                (self.folder.videos / "wanted" / str(clip_id)).touch()

    def is_requested(self, clip_id: VideoId) -> bool:
        return (self.folder.videos / "wanted" / str(clip_id)).exists()

    def wanted(self, db: Database) -> Iterator[int]:
        """Clips that should have a video, in order of urgency: someone may be waiting for the first."""
        yield from (clip for query in queries.pending(db) for clip in query.clips)
        shown = rounds.showcases(db)
        yield from (stage.showcase for stage in shown[-1:] + shown[:1])
        yield from sorted(int(path.name) for path in (self.folder.videos / "wanted").glob("*") if path.name.isdigit())

    def wanted_episodes(self) -> list[str]:
        return sorted(path.name for path in (self.folder.videos / "wanted").glob("e*"))

    def thin_episodes(self) -> None:
        for path in sorted(self.folder.videos.glob("e*.mp4"), key=os.path.getmtime)[:-EPISODES_KEPT]:
            path.unlink(missing_ok=True)

    def remove_cuts(self, db: Database) -> None:
        """The videos that came from recorded episodes."""
        for (clip_id,) in db.execute("SELECT id FROM clips WHERE excerpt IS NOT NULL").fetchall():
            self.remove(clip_id)
        for path in self.folder.videos.glob("e*.mp4"):
            path.unlink(missing_ok=True)

    def remove(self, clip_id: VideoId) -> None:
        for kind in ("mp4", "failed", "tries"):
            self._marker(clip_id, kind).unlink(missing_ok=True)

    def drop_clip(self, db: Database, clip_id: int) -> None:
        """With its video, unless something still refers to it."""
        clips.delete_if_unused(db, clip_id)
        if not clips.exists(db, clip_id):
            self.remove(clip_id)

    def failures(self) -> list[Path]:
        return list(self.folder.videos.glob("[0-9e]*.failed"))

    def forget_failures(self) -> None:
        """Whatever was wrong may have been mended since."""
        for path in self.failures():
            path.unlink(missing_ok=True)

    def remove_partial(self) -> None:
        for path in self.folder.videos.glob(f"{files.PARTIAL}*"):
            path.unlink(missing_ok=True)
