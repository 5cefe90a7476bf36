"""The Ranking view's API: find episodes, describe one, and take the owner's verdicts and requests."""

import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, Literal

from pydantic import BaseModel, Field
from sqlite_utils import Database

from rlhp.app.server.labeling_api import Key, Named
from rlhp.app.server.places import Access, Place
from rlhp.runs import settings
from rlhp.storage import catalog, identity, labels, queries, ranking, verdicts
from rlhp.storage.ranking import Ranked
from rlhp.storage.verdicts import Decided
from rlhp.wording.progress import advice
from rlhp.wording.ranking import why

EPISODES_A_PAGE = 50
Order = Literal["worst", "best", "uncertain", "drop", "video"]
ORDERS: dict[Order, Callable[[list[Ranked]], list[Ranked]]] = {
    "worst": lambda ranked: ranked,
    "best": lambda ranked: ranked[::-1],
    "uncertain": lambda ranked: sorted(ranked, key=lambda one: -one.std),
    "drop": lambda ranked: [one for one in ranked if one.drop or one.proposed],
    "video": lambda ranked: [one for one in ranked if one.has_video],
}
OUTCOMES = {1: "Beat", 0: "Lost to", 0.5: "Tied with"}


class VerdictAction(BaseModel):
    receipt: Key
    episode: Key
    verdict: Decided


class CompareAction(BaseModel):
    receipt: Key
    compare: Key


class RankingRequest(Named):
    """Like answers, actions are sent until the tab has seen the result of each."""

    actions: list[VerdictAction | CompareAction] = Field([], max_length=1000)
    find: str = Field("", max_length=200)
    order: Order = "worst"
    page: int = Field(0, ge=0)
    shown: list[Key] | None = Field(None, max_length=EPISODES_A_PAGE)  # they stay put while the owner goes through them
    selected: Key | None = None


def sync_ranking(place: Place, db: Database, sync: RankingRequest, _: Access) -> dict[str, Any]:
    results = {action.receipt: _apply(place, db, sync.name, action) for action in sync.actions}
    ranked = ranking.worst_first(db)
    by_key, rank = {one.key: one for one in ranked}, {one.key: at for at, one in enumerate(ranked, 1)}
    found = matching(ORDERS[sync.order](ranked), sync.find)
    page = min(sync.page, pages := max(len(found) - 1, 0) // EPISODES_A_PAGE)
    newest = found[page * EPISODES_A_PAGE :][:EPISODES_A_PAGE]
    shown = [by_key[key] for key in sync.shown or () if key in by_key] or newest
    shown += [one for one in newest if one not in shown][: EPISODES_A_PAGE - len(shown)] * (not pages)
    selected, several_tasks = by_key.get(sync.selected or ""), len({one.task for one in ranked}) > 1
    return {
        "results": results,
        "rows": [_row(one, rank[one.key], several_tasks) for one in shown],
        "count": len(found),
        "page": page,
        "pages": pages + 1,
        "newer": shown != newest,
        "detail": _detail(db, selected) if selected else None,
    }


def matching(ranked: list[Ranked], text: str) -> list[Ranked]:
    """Those whose name has the text in it, with any that is called just that first."""

    def plain(name: object) -> str:
        return unicodedata.normalize("NFKC", str(name)).casefold().strip()

    found = (one for one in ranked if plain(text) in plain(one.name))
    return sorted(found, key=lambda one: plain(one.name) != plain(text)) if plain(text) else ranked


def _row(one: Ranked, rank: int, with_task: bool) -> dict[str, Any]:
    shown = {
        "rank": rank,
        "name": str(one.name),
        "score": f"{one.score:+z.1f} ± {one.std:.1f}",
        "note": " · ".join(filter(None, ["No video" * (not one.has_video), one.task * with_task])),
    }
    return shown | {"key": one.key, "verdict": one.verdict, "proposed": one.proposed}


def _detail(db: Database, one: Ranked) -> dict[str, Any]:
    names = identity.shown_names(db)
    answers = [
        {
            "key": other,
            "text": f"{OUTCOMES[outcome]} {_name(db, other)}",
            "by": "" if labeler == identity.OWNER else names.get(labeler, labeler),
        }
        for other, outcome, labeler in ranking.answers_on(db, one.key)
    ]
    video = f"/studio/episodes/{one.key}.mp4" if one.has_video else None
    facts = {"key": one.key, "name": str(one.name), "verdict": one.verdict, "why": why(one), "video": video}
    return facts | {"answers": answers, "rewards": ranking.curve(db, one.key)}


def _name(db: Database, key: str) -> object:
    return "an episode that is gone" if (name := catalog.name_of(db, key)) is None else name


def _apply(place: Place, db: Database, name: str, action: VerdictAction | CompareAction) -> dict[str, str]:
    key = action.episode if isinstance(action, VerdictAction) else action.compare
    if catalog.name_of(db, key) is None:
        return {"said": "That episode is not in this run."}
    if isinstance(action, VerdictAction):
        verdicts.give(db, key, action.verdict, by=name, receipt=action.receipt)
        return {}
    return {"said": _request(place, db, key, ranking.worst_first(db))}


def _request(place: Place, db: Database, key: str, ranked: Sequence[Ranked]) -> str:
    config, filmed = place.folder.read_config(), {one.key: one.task for one in ranked if one.has_video}
    if key not in filmed:
        return "It has no video, so it cannot be compared."
    rivals = {other for other, task in filmed.items() if task == filmed[key] and other != key}
    if rivals and not config.dataset.clip_seconds and rivals <= {other for other, _, _ in ranking.answers_on(db, key)}:
        return "It has been compared with every other episode of its task. Review can change those answers."
    ranking.request(db, key)
    needed = labels.totals(db)[0] + len(queries.pending(db)) + len(ranking.requested(db))
    if raised := needed > config.labels:
        settings.edit(place.folder, db, {"labels": needed})
    budget = f" The label budget is now {needed:,}." * raised
    return f"It will be in one of the next pairs in Label.{budget} {advice(place.progress(db))}".strip()
