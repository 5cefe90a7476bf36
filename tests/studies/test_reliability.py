"""Telling careless labelers from careful ones, and from those with another taste."""

import numpy as np
import pytest
from helpers import lamp_clip, quick, succeeds

import rlhp
from rlhp import reliability
from rlhp.storage import labels, queries, team
from rlhp.storage.folder import RunFolder


def habits(tastes, *, seed, each=100, features=10):
    """A taste is the weights that someone goes by. With none, they toss coins."""
    rng = np.random.default_rng(seed)
    who, differences = np.arange(len(tastes)).repeat(each), rng.standard_normal((len(tastes) * each, features))
    margins = 4 * (differences[:, :2] * np.array(tastes)[who]).sum(1) + rng.logistic(size=len(who))
    answers = reliability.Answers(who, np.arange(len(who)), np.sign(margins), differences)
    found = reliability.estimate(answers, np.zeros((len(tastes), 2)), np.zeros(len(tastes), bool))
    return [(one.habit, one.weight >= 0.5) for one in found]


USUAL, OTHER, NONE, BACKWARDS = (1, 0), (0, 1), (0, 0), (-1, 0)
RIGHT = {
    USUAL: ("careful", True),
    OTHER: ("other taste", True),
    NONE: ("careless", False),
    BACKWARDS: ("backwards", False),
}


@pytest.mark.parametrize("tastes", [[USUAL] * 6 + [NONE] * 3 + [BACKWARDS], [USUAL] * 7 + [OTHER] * 2 + [NONE]])
def test_each_kind_of_labeler_is_told_from_the_others(tastes):
    found = [habits(tastes, seed=seed) for seed in range(20)]
    for kind in set(tastes):
        right = [own[at] == RIGHT[kind] for own in found for at, taste in enumerate(tastes) if taste == kind]
        assert np.mean(right) >= (0.99 if kind == USUAL else 0.85), kind


@pytest.mark.parametrize("tastes", [[USUAL] * 10, [USUAL, BACKWARDS], [USUAL] * 3 + [BACKWARDS] * 3])
def test_all_count_where_all_agree_or_neither_side_is_the_greater(tastes):
    assert all(counts for seed in range(10) for _, counts in habits(tastes, seed=seed))


def test_coin_tosses_seldom_single_anybody_out():
    found = [habit for seed in range(20) for habit, _ in habits([(0, 0)] * 5, seed=seed)]
    assert found.count("careful") >= 95


@pytest.mark.parametrize("kind", ["random_features", "mlp"])
def test_a_fit_leaves_out_a_labeler_who_has_it_backwards(run, kind):
    rng = np.random.default_rng(0)
    rlhp.train(run, quick(labeler="synthetic", reward={"kind": kind}))
    with RunFolder.open(run).connect() as db:
        assert team.reliabilities(db) == {}
        for name in ["Ada", "Ben", "Cy", "Dee"] * 20:
            left, right = rng.choice(np.arange(10, 240, 10), 2, replace=False).tolist()
            query = queries.add_query(db, lamp_clip(left), lamp_clip(right), round_number=0)
            labels.add_label(db, query.id, name, "left" if (left > right) == (name != "Dee") else "right")
        succeeds("train", run, "--labeler", "none")
        weights = {name: one.weight for name, one in team.reliabilities(db).items()}
        assert weights == {"synthetic": 1, "Ada": 1, "Ben": 1, "Cy": 1, "Dee": 0}
        assert np.mean(labels.held_out_hits(db)) < 0.85 and labels.totals(db)[0] == 90
    assert rlhp.open_run(run).status()["state"] == "finished"
