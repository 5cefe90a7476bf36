"""The names that an export gives its labelers: their own, or pseudonyms whose key stays with the run."""

import functools
import hmac
import io
import re
import secrets
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self, TypeVar

from sqlite_utils import Database

from rlhp.exchange.tables import dump_csv
from rlhp.storage import files, identity, team
from rlhp.storage.database import get_meta, set_meta, transaction
from rlhp.storage.history import Label
from rlhp.storage.marks import Mark

KEY = "anonymous-key.csv"
SHORTEST = 3  # characters, of a name that is looked for in text
Made = TypeVar("Made", Label, Mark)
Name = TypeVar("Name", str, str | None)


def salt_of(db: Database) -> str:
    """It is kept, so that two exports of a run give the same pseudonyms."""
    with transaction(db):
        set_meta(db, "pseudonym salt", salt := get_meta(db, "pseudonym salt") or secrets.token_hex(16))
    return str(salt)


@dataclass(frozen=True)
class Names:
    salt: str = ""  # none: all keep their names
    known: dict[str, str] = field(default_factory=dict)  # each name that may occur in text, with its labeler

    @classmethod
    def of(cls, db: Database, salt: str) -> Self:
        shown = {name: labeler for labeler, name in identity.shown_names(db).items()}
        return cls(salt, {name: name for name in team.every_name(db) if name not in identity.RESERVED} | shown)

    @property
    def are_hidden(self) -> bool:
        return bool(self.salt)

    def __call__(self, name: Name) -> Name:
        """rlhp's own names stay, so that a script's labels are still known as such."""
        if not (self.salt and name) or name in identity.RESERVED:
            return name
        return f"p{hmac.new(self.salt.encode(), name.encode(), 'sha256').hexdigest()[:12]}"

    def of_maker(self, made: Made) -> Made:
        decisions = tuple(replace(one, by=self(one.by)) for one in made.decisions)
        names = {key: self(name) for key, name in vars(made).items() if key in ("labeler", "corrects")}
        return replace(made, decisions=decisions, **names)

    @functools.cached_property
    def _mentions(self) -> tuple[re.Pattern[str], dict[str, str]]:
        names = sorted((name for name in self.known if len(name) >= SHORTEST), key=len, reverse=True)
        pattern = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, names)) or '(?!)'})(?!\w)", re.IGNORECASE)
        return pattern, {name.casefold(): self(self.known[name]) for name in names}

    def within(self, text: str) -> str:
        if not self.salt:
            return text
        pattern, pseudonyms = self._mentions
        return pattern.sub(lambda found: pseudonyms.get(found[0].casefold(), "someone"), text)

    def write_key(self, folder: Path) -> None:
        rows = [{"pseudonym": self(labeler), "labeler": name} for name, labeler in self.known.items()]
        dump_csv(text := io.StringIO(), ("pseudonym", "labeler"), rows)
        files.write(folder / KEY, text.getvalue().encode(), private=True)


OWN_NAMES = Names()
