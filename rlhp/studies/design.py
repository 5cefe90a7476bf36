"""Who may take part, and which pair each participant gets next."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Self

from sqlite_utils import Database

from rlhp.config.derived import quota_of
from rlhp.config.schema import Config
from rlhp.storage import participants, queries, rounds, study_pairs
from rlhp.storage.folder import RunFolder
from rlhp.storage.participants import Hold, Use
from rlhp.storage.study_pairs import Open, StudyPair
from rlhp.storage.videos import Videos

Turn = tuple[int, Use] | Literal["wait", "done"]
Room = Literal["open", "closed", "full", "stopped"]
NAMES = {"practice": ("practice", "practice pair"), "check": ("checks", "attention check")}


class Load(NamedTuple):
    """What one participant is asked, beside practice."""

    pairs: int
    checks: int

    @classmethod
    def read(cls, detail: str) -> Self:
        return cls(*map(int, detail.split()))

    def written(self) -> str:
        return f"{self.pairs} {self.checks}"


def lot(*words: object) -> float:
    """Between 0 and 1, and always the same for the same words."""
    return int.from_bytes(hashlib.blake2b(repr(words).encode(), digest_size=6).digest()) / 2**48


def is_swapped(name: str, query_id: int) -> bool:
    return lot("side", name, query_id) < 0.5


@dataclass(frozen=True)
class Design:
    """As it stands at one request."""

    folder: RunFolder
    db: Database
    config: Config

    @cached_property
    def known(self) -> dict[int, StudyPair]:
        return study_pairs.known(self.db)

    @cached_property
    def load(self) -> Load:
        """For a newcomer."""
        quota = quota_of(study := self.config.study)
        return Load(min(quota, study_pairs.fixed_count(self.db)) if study.pairs else quota, self.count("check"))

    def _made(self, use: str) -> int:
        return sum(one.use == use for one in self.known.values())

    def count(self, use: str) -> int:
        """Of the practice pairs or the checks that each participant gets."""
        wanted = getattr(self.config.study, NAMES[use][0])
        return self._made(use) if wanted is None else min(int(wanted), self._made(use))

    def lacking(self) -> str:
        """For the owner: why the study cannot open yet, if so."""
        return " ".join(
            f"study.{key} is {wanted}, but you have made {self._made(use)}. Answer a clear pair in Label, and make "
            f"it {'an' if use == 'check' else 'a'} {name} in Review."
            for use, (key, name) in NAMES.items()
            if (wanted := getattr(self.config.study, key) or 0) > self._made(use)
        )

    def room(self) -> Room:
        """For a newcomer, beside all that those who are here have yet to answer."""
        study, found = self.config.study, study_pairs.open_pairs(self.db, self.config.study)
        if participants.count(self.db) >= study.participants:
            return "closed"
        promised = sum(max(self.load.pairs - done, 0) for done in participants.present(self.db))
        if (spare := sum(one.free for one in found) - promised) > 0:
            return "open"
        return "full" if spare + self._to_come(found) <= 0 else "open" if self.folder.has_trainer() else "stopped"

    def _to_come(self, found: list[Open]) -> int:
        if rounds.last_beat(self.db).activity == "out of pairs":
            return 0
        return study_pairs.unplanned(self.db, self.config.study, found, budget=self.config.labels)

    def next_turn(self, name: str, answered: Mapping[int, Use], hold: Hold | None, load: Load) -> Turn:
        """Checks are spread over the quota, each at a place drawn by lot within its own stretch."""
        done, (quota, checks) = Counter(answered.values()), load
        if done["practice"] < self.count("practice") and (turn := self._known("practice", name, answered)):
            return turn
        check = self._known("check", name, answered) if done["check"] < checks else None
        if check and done["pair"] >= int((done["check"] + lot("check", name, done["check"])) * quota / checks):
            return check
        turn = self._pair(name, answered, hold) if done["pair"] < quota else "done"
        return check if check and turn == "done" else turn

    def _known(self, use: Use, name: str, answered: Mapping[int, Use]) -> Turn | None:
        """Practice is in the order of its pairs' numbers."""
        left = [at for at, one in self.known.items() if one.use == use and at not in answered]
        for at in left if use == "practice" else sorted(left, key=lambda at: lot(name, at)):
            query = queries.get_query(self.db, at)
            if query and (ready := self._is_filmed(*query.clips)) is not None:
                return (at, use) if ready else "wait"
        return None

    def _pair(self, name: str, answered: Mapping[int, Use], hold: Hold | None) -> Turn:
        """Pairs that are begun come first, so that few are incomplete whenever the study stops. Near the end, those
        with the most places do, or the last participants would be left with several places on one pair."""
        study, in_hand = self.config.study, hold and hold.query_id
        found = study_pairs.open_pairs(self.db, study, but=name)
        to_come = self._to_come(found)
        order = -1 if study.pairs or len(found) + to_come / study.raters <= 2 * quota_of(study) else 1
        offers = [one for one in found if one.free > one.held and one.query_id not in answered]
        offers.sort(key=lambda one: (one.query_id != in_hand, order * (one.free - one.held), lot(name, one.query_id)))
        for one in offers:
            if ready := self._is_filmed(one.left_clip, one.right_clip):
                return one.query_id, "pair"
            to_come += ready is not None
        return "wait" if to_come else "done"

    def _is_filmed(self, *clips: int) -> bool | None:
        """None if they never will be."""
        videos = Videos(self.folder)
        for clip in (missing := [one for one in clips if not videos.is_filmed(one)]):
            if videos.failure(clip) is not None:
                return None
            if not videos.is_requested(clip):
                videos.request(clip)
        return not missing
