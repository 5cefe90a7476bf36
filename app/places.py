"""What an address leads to, and which tokens open it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from sqlite_utils import Database

from rlhp.config import Config
from rlhp.storage.folder import RunFolder
from rlhp.storage.status import read_progress
from rlhp.storage.tokens import Role, role_of
from rlhp.types import Progress


class Access(NamedTuple):
    role: Role
    manages: bool = False  # has the studio's token, and so may start and stop things


class Manager(Protocol):
    """The studio, as one of its runs sees it."""

    home: "Place"

    def note_open(self, folder: RunFolder) -> None: ...

    def amend(self, folder: RunFolder, db: Database, progress: Progress) -> Progress: ...


@dataclass(frozen=True)
class Place:
    """A run's page, or the studio's home."""

    folder: RunFolder  # where its tokens are
    identity: str  # a tab keeps to it, and its cookies are named for it
    base: str = ""  # what its addresses begin with
    manager: Manager | None = None
    is_home: bool = False

    def access(self, cookies: Mapping[str, str], in_link: str | None = None) -> Access | None:
        if self.manager and (managing := self.manager.home.access(cookies, in_link)):
            return managing
        own = [value for name, value in cookies.items() if name.startswith(f"rlhp-{self.identity}")]
        role = role_of(self.folder, in_link, *own)
        if self.is_home:
            return Access("owner", manages=True) if role == "owner" else None
        return role and Access(role)

    def opened_by(self, token: str) -> "Place | None":
        """This place or the home above it, whichever the token is for."""
        if self.manager and self.manager.home.access({}, token):
            return self.manager.home
        return self if self.access({}, token) else None

    def progress(self, db: Database, config: Config | None = None) -> Progress:
        found = read_progress(self.folder, db, config)
        return self.manager.amend(self.folder, db, found) if self.manager else found


FindPlace = Callable[[str], Place | None]  # from an address's path
