"""The marking API: take the owner's marks on a video, and say what the reward has made of them."""

import math
from typing import Annotated, Any

from pydantic import BaseModel, Field
from sqlite_utils import Database

from rlhp.app.kinds import offers_of
from rlhp.app.server.labeling_api import Key, Named, RowId, UndoAction
from rlhp.app.server.places import Access, Place
from rlhp.errors import InputError
from rlhp.runs.progress import Progress
from rlhp.storage import clips, marks, steering
from rlhp.storage.marks import Mark
from rlhp.wording.progress import advice

Share = Annotated[float, Field(ge=0, le=1)]  # of the video's length


class MarkAction(BaseModel):
    receipt: Key
    clip: RowId
    digest: Key  # of the clip, since copies of a run may give one number to different clips
    span: tuple[Share, Share]
    good: bool


class MarksRequest(Named):
    """Like answers, marks are sent until the tab has seen the result of each."""

    clip: RowId  # on screen
    actions: list[MarkAction | UndoAction] = Field([], max_length=1000)


def sync_marks(place: Place, db: Database, sync: MarksRequest, _: Access) -> dict[str, Any]:
    config = place.folder.read_config()
    if not offers_of(db, config).takes_marks:
        raise InputError("Only a run that trains an agent on labels takes marks.")
    results = {action.receipt: _apply(db, sync.name, action) for action in sync.actions}
    standing, counting = [one for one in marks.on_clip(db, sync.clip) if not one.retracted], marks.training_ids(db)
    curves, training = steering.curves(db, sync.clip), [one.id for one in standing if one.id in counting]
    fitted = curves is not None and bool(training) and curves.marks == training
    return {
        "results": results,
        "marks": [stretch_view(db, one) for one in standing],
        "undoable": marks.undoable(db, sync.clip),
        "curves": {"before": curves.before, "after": curves.after} if curves and fitted else None,
        "note": _note(place.progress(db, config), marked=bool(standing), counts=bool(training), fitted=fitted),
    }


def stretch_view(db: Database, mark: Mark) -> dict[str, Any]:
    steps = clips.outline(db, mark.clip)[0]
    return {"from": mark.start / steps, "to": mark.stop / steps, "good": mark.good}


def _apply(db: Database, name: str, action: MarkAction | UndoAction) -> dict[str, Any]:
    if isinstance(action, UndoAction):
        return {} if marks.undo(db, action.undo, by=name) else {"refused": "There was nothing to undo."}
    if clips.digest_of(db, action.clip) != action.digest:
        return {"refused": "That video is not in this copy of the run. The mark waits for its own.", "waits": True}
    steps = clips.outline(db, action.clip)[0]
    start = min(math.floor(min(action.span) * steps), steps - 1)
    mark = Mark(action.clip, start, max(math.ceil(max(action.span) * steps), start + 1), action.good, name)
    try:
        marks.mark_over(db, mark, action.receipt)
    except InputError as error:
        return {"refused": str(error)}
    return {}


def _note(progress: Progress, *, marked: bool, counts: bool, fitted: bool) -> str:
    if not marked:
        return "Once you have marked a stretch, the reward for each step is drawn here, before and after."
    if not counts:
        return "These marks do not train, since whoever made them is left out. The Team view can put them back."
    if fitted and progress.labels < progress.label_budget:
        return "The reward has learned from these marks, and the next pairs ask about similar behaviour."
    if fitted:
        return "The reward has learned from these marks. No pairs will ask about them: the label budget is spent."
    if progress.state == "paused":
        return "Saved. The reward is fitted once you resume training, in Progress."
    if progress.state in ("stopped", "failed"):
        return f"Saved. The reward is fitted once the trainer runs. {advice(progress)}"
    return "Saved. Fitting the reward…"
