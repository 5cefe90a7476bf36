"""Who a name belongs to. A labeler is known by their browsers' secrets, so typing a name gives nobody their labels.

The owner needs no name to label alone, and is then the labeler "owner". The first name that they give later is how
that same labeler is shown, so they stay one person.
"""

import re
import time
import unicodedata

from sqlite_utils import Database

from rlhp.errors import InputError
from rlhp.storage import team
from rlhp.storage.database import scalar, transaction

OWNER = "owner"
RESERVED = (OWNER, "synthetic", "gatherer", "imported")  # rlhp stores labels under these
LONGEST_NAME = 100
BLANK = re.compile(r"[\s\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\ufe00-\ufe0f\U000e0100-\U000e01ef]")


def clean_name(name: str) -> str:
    printable = "".join(char if unicodedata.category(char) not in ("Cc", "Cs") else " " for char in name)
    return " ".join(unicodedata.normalize("NFC", printable).split())


def _look(name: str) -> str:
    """The same for names that differ only in case, in spacing, or in what cannot be seen."""
    folded = BLANK.sub("", unicodedata.normalize("NFKC", name).casefold())
    return "".join(char for char in folded if unicodedata.category(char) != "Cf")


def labeler_named(db: Database, name: str) -> str:
    """The name that this person's labels are stored under: `ada` is the `Ada` who has labeled before."""
    look = _look(name)
    if look == OWNER:
        return _owners_labeler(db)
    known = db.execute("SELECT name, shown_as FROM labelers ORDER BY name != ?, rowid", [name]).fetchall()
    return next((stored for stored, shown in known if look in (_look(stored), _look(shown or stored))), name)


def _owners_labeler(db: Database) -> str:
    named = scalar(db, "SELECT name FROM labelers WHERE owner AND name != ? ORDER BY rowid", [OWNER])
    return OWNER if named is None or _has_given(db, OWNER) else str(named)


def _has_given(db: Database, name: str) -> bool:
    sql = "SELECT EXISTS (SELECT 1 FROM labels WHERE labeler = ?1) OR EXISTS (SELECT 1 FROM marks WHERE labeler = ?1)"
    return bool(scalar(db, sql, [name]))


def is_owner(db: Database, labeler: str) -> bool:
    return labeler == OWNER or bool(scalar(db, "SELECT owner FROM labelers WHERE name = ?", [labeler]))


def invitable(db: Database) -> list[str]:
    """Those who can be given a personal link."""
    sql = "SELECT name FROM labelers WHERE NOT owner AND name NOT IN (SELECT participant FROM study_events) ORDER BY 1"
    names = db.execute(sql).fetchall()
    return [name for (name,) in names if _look(name) not in RESERVED]


def shown_names(db: Database) -> dict[str, str]:
    """For the labelers who are shown under another name than their labels have."""
    return dict(db.execute("SELECT name, shown_as FROM labelers WHERE shown_as IS NOT NULL").fetchall())


def last_labeler(db: Database, browser: str) -> str | None:
    return scalar(db, "SELECT labeler FROM browsers WHERE digest = ? ORDER BY used_at DESC", [browser])


def remember(db: Database, labeler: str, browser: str) -> None:
    """This browser is that labeler's, and comes back as them."""
    with transaction(db):
        team.note_name(db, labeler)
        db.table("browsers").insert({"labeler": labeler, "digest": browser, "used_at": time.time()}, replace=True)


def usable_name(typed: str) -> str:
    if not _look(name := clean_name(typed)):
        raise InputError("Please give a name.")
    if len(name) > LONGEST_NAME:
        raise InputError(f"A name can have {LONGEST_NAME} characters at most.")
    return name


def is_free(db: Database, name: str) -> bool:
    return _look(name) not in RESERVED and not scalar(db, "SELECT 1 FROM labelers WHERE name = ?", [name])


def claim(db: Database, typed: str, *, browser: str, owner: bool) -> str:
    """The labeler that this browser is under that name. A free name becomes theirs, and someone else's is refused."""
    labeler = labeler_named(db, name := usable_name(typed))
    if owner if is_owner(db, labeler) else browser in _browsers(db, labeler):
        return labeler
    with transaction(db):
        return _take(db, labeler_named(db, name), browser=browser, owner=owner)


def _browsers(db: Database, labeler: str) -> list[str]:
    return [digest for (digest,) in db.execute("SELECT digest FROM browsers WHERE labeler = ?", [labeler]).fetchall()]


def _take(db: Database, name: str, *, browser: str, owner: bool) -> str:
    if not owner and is_owner(db, name):
        raise InputError("The run's owner uses that name. Please choose another.")
    if _look(name) in RESERVED:
        raise InputError("rlhp itself uses that name. Please choose another.")
    if scalar(db, "SELECT 1 FROM study_events WHERE participant = ?", [name]):
        raise InputError("That name is taken. Please choose another.")
    known = scalar(db, "SELECT 1 FROM labelers WHERE name = ?", [name])
    # The owner may take up a name that came with labels and is no browser's, as in a branch of their own run.
    if known and ({*_browsers(db, name)} - {browser} if owner else browser not in _browsers(db, name)):
        way = "open your personal link, from the Team view" if owner else "ask the run's owner for your personal link"
        raise InputError(f"That name is taken. If it is yours, {way}. If not, please choose another.")
    if owner and not known and _has_given(db, OWNER) and OWNER not in shown_names(db):
        db.execute("UPDATE labelers SET shown_as = ? WHERE name = ?", [name, OWNER])
        return OWNER
    remember(db, name, browser)
    db.execute("UPDATE labelers SET owner = 1 WHERE name = ? AND ?", [name, owner and not known])
    return name
