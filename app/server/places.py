"""What an address leads to, and which tokens open it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from sqlite_utils import Database

from rlhp.config.schema import Config
from rlhp.kinds import read_progress
from rlhp.runs.progress import Progress
from rlhp.storage.folder import RunFolder
from rlhp.storage.tokens import Role, role_of, signature


class Access(NamedTuple):
    role: Role
    manages: bool = False  # has the studio's token, and so may start and stop things
    browser: str = ""  # the digest of its secret


class Manager(Protocol):
    """The studio, as one of its runs sees it."""

    home: "Place"

    def note_open(self, folder: RunFolder) -> None: ...

    def amend(self, folder: RunFolder, db: Database, progress: Progress) -> Progress: ...


@dataclass(frozen=True)
class Place:
    """A run's page, or the studio's home."""

    folder: RunFolder  # where its tokens are
    identity: str  # a tab keeps to it
    base: str = ""  # what its addresses begin with
    manager: Manager | None = None
    is_home: bool = False

    def access(self, token: str) -> Access | None:
        if self.manager and (managing := self.manager.home.access(token)):
            return managing
        role = role_of(self.folder, token)
        if self.is_home:
            return Access("owner", manages=True) if role == "owner" else None
        return role and Access(role)

    def prefix_for(self, access: Access) -> str:
        """What the addresses of those with this access begin with. Nobody else can work it out."""
        folder = self.manager.home.folder if self.manager and access.manages else self.folder
        return f"/~{signature(folder, access.role)[:12]}"

    def progress(self, db: Database, config: Config | None = None) -> Progress:
        found = read_progress(self.folder, db, config)
        return self.manager.amend(self.folder, db, found) if self.manager else found


FindPlace = Callable[[str], Place | None]  # from an address's path
