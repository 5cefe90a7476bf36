"""A participant's way from consent to the finish. Every step can be repeated, and is stored once."""

import secrets
import time
from collections import Counter
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from sqlite_utils import Database

from rlhp.errors import InputError
from rlhp.storage import identity, labels, participants, queries, review, team
from rlhp.storage.participants import Event, Happening, Hold, Response
from rlhp.storage.study_pairs import StudyPair
from rlhp.studies.design import Design, Load, is_swapped
from rlhp.types import OTHER_SIDE, Choice

Stage: TypeAlias = Literal[
    "not open", "closed", "full", "consent", "instructions", "pair", "waiting", "finished", "withdrawn"
]
HOLD_SECONDS, RENEWED_WITHIN = 30.0, 24.0  # a hold is renewed once it has less than that left
PARTING_SECONDS = 5.0  # that a hold outlasts its page, which may only be reloading
PATIENCE_SECONDS = 60.0  # of waiting for a pair, after which they may finish
CONSENT = (
    "You will watch pairs of short clips, and say which of each is better. Your answers, how long you take over each, "
    "and the id in your link are stored. You can withdraw at any time, and your answers are then left out."
)


def participant_named(db: Database, typed: str) -> str:
    """The labeler whom an id stands for. Nobody else's name can be taken as an id."""
    if participants.events(db, typed):
        return typed
    if "{{" in typed or "${" in typed:
        raise InputError("Your link has a placeholder where your id should be. Open it from the study's own page.")
    name = identity.labeler_named(db, identity.usable_name(typed))
    if not participants.events(db, name) and not identity.is_free(db, name):
        raise InputError("The id in your link cannot be used. Please tell the researcher.")
    return name


@dataclass(frozen=True)
class Standing:
    stage: Stage
    done: int = 0
    total: int = 0  # of the practice pairs while they practise, and then of the others, checks included
    shown: tuple[int, int] | None = None  # the clips, by their sides on this screen
    practice: StudyPair | None = None  # its answer is by those sides too
    may_finish: bool = False
    code: str = ""


class Participant:
    """For one request. The caller holds the write lock."""

    def __init__(self, design: Design, name: str, *, is_preview: bool = False) -> None:
        self._design, self._db, self._name, self._is_preview = design, design.db, name, is_preview
        self._events = {one.event: one for one in participants.events(self._db, name)}

    def _note(self, event: Happening, detail: str = "") -> None:
        participants.add_events(
            self._db, [self._events.setdefault(event, Event(self._name, event, detail, time.time()))]
        )

    @property
    def _load(self) -> Load:
        """It is never more than they were told."""
        told, now = self._events.get("instructed"), self._design.load
        return Load(*map(min, now, Load.read(told.detail))) if told else now

    def _refusal(self) -> Stage | None:
        if self._is_preview:
            return None
        if (room := self._design.room()) == "closed":
            return "closed"
        return "not open" if self._design.lacking() else None if room == "open" else "full"

    def agree(self) -> None:
        if not (self._events or self._refusal()):
            self._note("consented", self._design.config.study.consent or CONSENT)

    def begin(self) -> None:
        if self._events:
            self._note("instructed", self._load.written())

    def withdraw(self) -> None:
        if self._events and "withdrew" not in self._events:
            self._note("withdrew")
            team.set_excluded(self._db, self._name, True, by=self._name)
            review.retract_corrections(self._db, self._name)
            participants.release(self._db, self._name)

    def leave(self) -> None:
        if hold := participants.hold_of(self._db, self._name):
            participants.store_hold(self._db, replace(hold, expires_at=time.time() + PARTING_SECONDS))

    def finish(self) -> None:
        if self.standing().may_finish:
            self._finish()

    def _finish(self) -> None:
        self._note("finished", secrets.token_hex(4).upper())
        participants.release(self._db, self._name)

    def in_hand(self) -> tuple[tuple[int, int], float] | None:
        """The clips as they are shown, and for how many seconds they have been."""
        hold = participants.hold_of(self._db, self._name)
        query = queries.get_query(self._db, hold.query_id) if hold and hold.query_id else None
        if not (hold and query):
            return None
        swapped = is_swapped(self._name, query.id)
        return (query.right_clip, query.left_clip) if swapped else query.clips, time.time() - hold.since

    def answer(self, chosen: Choice, *, seconds: float, reason: str) -> None:
        """The pair in hand, by its sides on their screen. It counts even if their hold has lapsed."""
        hold = participants.hold_of(self._db, self._name)
        assert hold and hold.query_id
        swapped, known = is_swapped(self._name, hold.query_id), self._design.known.get(hold.query_id)
        choice, expected = OTHER_SIDE[chosen] if swapped else chosen, known.answer if known else None
        if hold.use == "pair":
            labels.add_label(self._db, hold.query_id, self._name, choice, seconds=seconds, swapped=swapped)
        given = choice, None if hold.use == "pair" else expected, swapped, seconds, reason, time.time()
        participants.add_response(self._db, Response(self._name, hold.query_id, hold.use, *given))
        participants.release(self._db, self._name)

    def standing(self) -> Standing:
        """It also takes, or renews, their hold."""
        if "withdrew" in self._events:
            return Standing("withdrawn")
        if "finished" in self._events:
            return Standing("finished", code=self._events["finished"].detail)
        total = sum(self._load)
        if not self._events:
            return Standing(self._refusal() or "consent", total=total)
        before, answered = participants.hold_of(self._db, self._name), participants.answered(self._db, self._name)
        if "instructed" not in self._events:
            self._hold(before, None, "practice")
            return Standing("instructions", total=total)
        turn = (
            "done"
            if team.is_excluded(self._db, self._name)
            else self._design.next_turn(self._name, answered, before, self._load)
        )
        if turn == "done":
            self._finish()
            return self.standing()
        hold, done = self._hold(before, *((None, "pair") if turn == "wait" else turn)), Counter(answered.values())
        counts = min(done["pair"] + done["check"], total), total
        if not (hold.query_id and (in_hand := self.in_hand())):
            return Standing("waiting", *counts, may_finish=time.time() > hold.since + PATIENCE_SECONDS)
        if hold.use != "practice":
            return Standing("pair", *counts, in_hand[0])
        known = self._design.known[hold.query_id]
        if known.answer and is_swapped(self._name, hold.query_id):
            known = replace(known, answer=OTHER_SIDE[known.answer])
        return Standing("pair", done["practice"], self._design.count("practice"), in_hand[0], known)

    def _hold(self, before: Hold | None, query_id: int | None, use: participants.Use) -> Hold:
        now, same = time.time(), before if before and (before.query_id, before.use) == (query_id, use) else None
        if same and same.expires_at > now + RENEWED_WITHIN:
            return same
        since = same.since if same and (query_id or same.expires_at > now) else now
        participants.store_hold(self._db, hold := Hold(self._name, query_id, use, since, now + HOLD_SECONDS))
        return hold
