"""What a participant's page sends, and what it is told. It learns nothing of the trainer or of other people."""

import functools
from collections.abc import Callable
from typing import Any, Literal
from urllib.parse import quote

from markdown_it import MarkdownIt
from pydantic import BaseModel, Field

from rlhp.app.server.labeling_api import pair_key, pair_view
from rlhp.storage import participants
from rlhp.storage.database import rehearsal, transaction
from rlhp.studies.design import Design
from rlhp.studies.path import CONSENT, Participant, Standing, participant_named
from rlhp.video.probe import seconds_of

LEAST_WATCHED = 0.45  # of the longer clip's time. The player's top speed is 2
LONGEST_REASON = 1000
PREVIEW = "\0preview"  # no id can be that
QUESTION = "Which clip shows the better behaviour?"
MARKDOWN = MarkdownIt("js-default", {"html": False, "breaks": True}).disable("image")


class Action(BaseModel):
    do: Literal["agree", "begin", "answer", "finish", "withdraw", "leave"]
    pair: str = Field("", max_length=64)  # as `_key` gave it
    choice: Literal["left", "right", "tie"] = "tie"
    seconds: float = Field(0, ge=0, le=10**7)
    reason: str = Field("", max_length=LONGEST_REASON)


class Visit(BaseModel):
    id: str = Field(min_length=1, max_length=1000)
    actions: list[Action] = Field([], max_length=1)


class Preview(Visit):
    """Nothing of it is stored, so each request has all its actions so far."""

    actions: list[Action] = Field([], max_length=1200)


def sync_participant(design: Design, visit: Visit, clip_url: Callable[[int], str]) -> dict[str, Any]:
    db, is_preview = design.db, isinstance(visit, Preview)
    with rehearsal(db) if is_preview else transaction(db):
        name = PREVIEW if is_preview else participant_named(db, visit.id)
        participant, too_quick = Participant(design, name, is_preview=is_preview), False
        for action in visit.actions:
            if action.do != "answer":
                getattr(participant, action.do)()
            elif is_preview:
                if participant.standing().shown:
                    participant.answer(action.choice, seconds=0, reason="")
            elif (in_hand := participant.in_hand()) and action.pair == _key(design, name, in_hand[0]):
                too_quick = in_hand[1] < LEAST_WATCHED * _seconds(design, in_hand[0])
                if not too_quick:
                    seconds, reason = min(action.seconds, in_hand[1]), action.reason * design.config.study.reasons
                    participant.answer(action.choice, seconds=seconds, reason=_plain(reason))
        if any(action.do == "leave" for action in visit.actions):
            return {}
        return _told(design, participant.standing(), name, clip_url) | {"too_quick": too_quick}


def _key(design: Design, name: str, shown: tuple[int, int]) -> str:
    """An answer that is sent twice fits only once. Unlike a query's number, this gives no check away."""
    return f"{len(participants.answered(design.db, name))}-{pair_key(design.db, shown)}"


def _plain(text: str) -> str:
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())


def _seconds(design: Design, shown: tuple[int, int]) -> float:
    return max(seconds_of(design.folder.video(clip)) for clip in shown)


def _told(design: Design, standing: Standing, name: str, clip_url: Callable[[int], str]) -> dict[str, Any]:
    study, task = design.config.study, design.config.task.strip() or QUESTION
    told = {key: getattr(standing, key) for key in ("stage", "done", "total", "may_finish")}
    if standing.stage == "consent":
        told["text"] = _rendered(study.consent or CONSENT)
    elif standing.stage in ("instructions", "pair", "waiting"):
        told |= {"text": _rendered(task), "question": _question(task), "reasons": study.reasons}
    elif standing.stage == "finished" and study.finish_url:
        told["link"] = study.finish_url.replace("{id}", quote(name, safe="")).replace("{code}", standing.code)
    elif standing.stage == "finished":
        told["code"] = standing.code
    if shown := standing.shown:
        clips = [one | {"id": at, "url": clip_url(one["id"])} for at, one in enumerate(pair_view(design.db, shown))]
        told["pair"] = {"id": _key(design, name, shown), "clips": clips, "key_frames": study.key_frames}
    if known := standing.practice:
        told["practice"] = {"answer": known.answer, "explanation": known.explanation}
    return told


@functools.lru_cache(16)
def _rendered(text: str) -> str:
    """HTML in it stays text."""
    return str(MARKDOWN.render(text))


@functools.lru_cache(16)
def _question(task: str) -> str:
    """The first block of the instructions, without its Markdown. It stands above the clips."""
    first = next((token.children or [] for token in MARKDOWN.parse(task) if token.type == "inline"), [])
    return "".join(one.content if "break" not in one.type else " " for one in first)
