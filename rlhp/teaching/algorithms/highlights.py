"""What the page shows of the reward. It has no torch, so that is worked out here and stored."""

from collections.abc import Container, Sequence
from dataclasses import replace

import numpy as np
from sqlite_utils import Database

from rlhp.config.schema import Config
from rlhp.rewards.base import RewardNet
from rlhp.rewards.explaining import MOST_CLIPS, explain
from rlhp.rewards.terms.sample import spread_of
from rlhp.storage import clips, explanation, labels, rounds, steering
from rlhp.storage.labels import Preference
from rlhp.storage.marks import Mark
from rlhp.teaching.algorithms.datasets import EncodedClips
from rlhp.types import steps_of

HIGHLIGHTS = 3  # of the best clips, and of the worst
CURVES = 16  # the clips that were marked last have theirs kept up to date


def store_explanation(
    db: Database, net: RewardNet, encoded: EncodedClips, config: Config, names: Sequence[str], *, basis: str
) -> None:
    known = clips.answered(db)
    some = {known[at]: encoded.get(known[at]) for at in spread_of(len(known), MOST_CLIPS)}
    data = encoded.dataset(labels.training_set(db)[-MOST_CLIPS:])
    explanation.store(db, replace(explain(net, some, data, config.reward, names), basis=basis))


def store_highlights(
    db: Database, net: RewardNet, encoded: EncodedClips, given: Sequence[Preference], latest: int | None
) -> None:
    """The labelled clips that the reward rates highest and lowest, and its view of `latest`."""
    ids = sorted({clip for one in given for clip in (one.left_clip, one.right_clip)})
    ranked = [ids[index] for index in net.returns(list(map(encoded.get, ids))).argsort()]
    count = min(HIGHLIGHTS, len(ids) // 2)
    chosen = [("best", clip) for clip in ranked[::-1][:count]] + [("worst", clip) for clip in ranked[:count]]
    if latest is not None:
        chosen.append(("latest", latest))
    highlights, reward = [], net.reward_function()
    for kind, clip_id in chosen:
        clip = clips.load_clip(db, clip_id)
        steps = steps_of(clip, net.term_names)
        mean, spread = reward(*steps), net.uncertainty(*steps)
        curves = map(_stored, (mean, 0 * mean if spread is None else spread))
        highlights.append(rounds.Highlight(kind, clip_id, *curves))
    rounds.set_highlights(db, highlights)


def store_stage_returns(db: Database, net: RewardNet, encoded: EncodedClips) -> None:
    """Every stage's episode by this one reward, so that they can be compared."""
    shown = {one.number: one.showcase for one in rounds.showcases(db) if one.showcase}
    returns = (net.scale * net.returns(encoded.keep_only(list(shown.values())))).tolist() if shown else []
    rounds.set_showcase_returns(db, dict(zip(shown, returns, strict=True)))


def curves_before(
    db: Database, net: RewardNet, marked: Sequence[Mark], learned: Container[int]
) -> dict[int, list[float] | None]:
    """Each marked clip's reward before any of its marks: the net's, if it has `learned` none of them, or as stored."""
    found: dict[int, list[float] | None] = {}
    for clip in list(dict.fromkeys(mark.clip for mark in reversed(marked)))[:CURVES]:
        if net.fitted and not any(mark.id in learned for mark in marked if mark.clip == clip):
            found[clip] = _curve(db, net, clip)
        else:
            found[clip] = stored.before if (stored := steering.curves(db, clip)) else None
    return found


def store_curves(db: Database, net: RewardNet, marked: Sequence[Mark], before: dict[int, list[float] | None]) -> None:
    for clip, curve in before.items():
        own = [mark.id for mark in marked if mark.clip == clip]
        steering.store_curves(db, clip, steering.Curves(curve, _curve(db, net, clip), own))


def _curve(db: Database, net: RewardNet, clip_id: int) -> list[float]:
    clip = clips.load_clip(db, clip_id)
    return _stored(net.reward_function()(*steps_of(clip, net.term_names)))


def _stored(rewards: np.ndarray) -> list[float]:
    return rewards.astype(float).round(3).tolist()
