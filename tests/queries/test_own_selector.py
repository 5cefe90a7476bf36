"""A user's own choice of pairs."""

import itertools

import numpy as np
import pytest
from helpers import brighter, inline, live_labels, quick, refusal, reported, sql, stored_clip

import rlhp
from rlhp.queries.selectors import bald, random_pairs


def extremes(clips, returns, rng):
    order = np.argsort([clip.observations.mean() for clip in clips])
    return [(order[0], order[-1])]


def asked(run):
    pairs = sql(run, "SELECT left_clip, right_clip FROM queries WHERE answers > 0")
    return [[stored_clip(run, one).observations.mean() for one in pair] for pair in pairs]


def test_the_pairs_that_it_gives_are_the_ones_asked(run):
    chosen = []

    def selector(clips, returns, rng):
        [pair] = extremes(clips, returns, rng)
        chosen.append({clips[index].observations.mean() for index in pair})
        return [pair]

    rlhp.train(run, quick(), gatherer=brighter, selector=selector)
    assert len(asked(run)) == 10 and all(set(pair) in chosen for pair in asked(run))


def test_it_sees_no_true_reward_and_cannot_spoil_what_is_stored(run):
    def vandal(clips, returns, rng):
        assert returns.shape[1] == len(clips) == 64 and np.ptp(returns, axis=0).any()
        assert all(clip.true_rewards is None and clip.replay is None for clip in clips)
        for clip in clips:
            clip.observations[:] = -1
        clips.clear()
        return itertools.combinations(range(64), 2)

    rlhp.train(run, quick(labeler="synthetic"), selector=vandal)
    assert np.min(asked(run)) > 0


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (None, "returned None"),
        ([], "no pair"),
        ((0, 1), "gave 0 as a pair"),
        ([(3, 3)], "two different integers"),
        ([(0, 64)], "from 0 to 63"),
        ([(0, -1)], "from 0 to 63"),
        ([(0.0, 1.0)], "integers"),
        ([(0, 1, 2)], "two different"),
    ],
)
def test_anything_but_pairs_of_indices_is_explained(run, given, message):
    with pytest.raises(rlhp.RlhpError, match=message):
        rlhp.train(run, quick(), gatherer=brighter, selector=lambda *_: given)
    assert rlhp.train(run, gatherer=brighter, selector=extremes).status()["state"] == "finished"


@pytest.mark.parametrize(
    ("selector", "message"), [("random", "rlhp.Config"), (3, "instance of int"), (dict, "a class"), (len, "too many")]
)
def test_what_is_no_selector_is_refused_before_anything_is_written(run, selector, message):
    with pytest.raises(rlhp.RlhpError, match=message):
        rlhp.train(run, quick(), gatherer=brighter, selector=selector)
    assert not run.exists()


def test_a_run_goes_on_with_it_says_so_without_it_and_can_give_it_up(run):
    rlhp.train(run, quick(labeler="synthetic"), selector=extremes)
    assert rlhp.open_run(run).config.queries.selector == "<extremes>"
    said = refusal(inline("train", run, "--labels", 12))
    assert "<extremes>" in said and "selector=" in said and len(live_labels(run)) == 10
    assert rlhp.train(run, rlhp.Config(labels=12), selector=extremes).status()["labels"] == 12
    assert inline("train", run, "--labels", 14, "--set", "queries.selector=bald").returncode == 0
    assert reported("status", run)["labels"] == 14
    assert rlhp.train(run, rlhp.Config(labels=15), selector=extremes).config.queries.selector == "<extremes>"


def test_random_pairs_use_each_clip_once_and_stand_in_where_rewards_cannot_disagree():
    def pairs(selector, **more):
        return list(selector(range(9), np.arange(9.0)[None], np.random.default_rng(0), **more))

    assert len(set(np.ravel(pairs(random_pairs)))) == 8
    assert pairs(bald, mistake_rate=0.05) == pairs(random_pairs)


def test_a_gatherer_undoes_and_quits_by_public_names(run):
    script = iter(["left", "left", rlhp.Undo, "right", rlhp.Quit])

    def gatherer(left, right):
        if isinstance(answer := next(script), str):
            return answer
        raise answer

    assert rlhp.train(run, quick(), gatherer=gatherer).status()["state"] == "stopped"
    assert live_labels(run) == [(1, "gatherer", "left"), (2, "gatherer", "right")]
