"""The reward model, the schedule and the teachers, apart from the loop."""

import itertools

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlhp
from rlhp.bradley_terry import bradley_terry_loss
from rlhp.config.schema import RewardSettings
from rlhp.queries.selectors import bald, mixed
from rlhp.rewards.base import PreferenceDataset
from rlhp.rewards.random_features import RandomFeatures
from rlhp.teaching.schedule import Schedule
from rlhp.types import terminations, transitions

SPACES = spaces.Box(-9, 9, (3,)), spaces.Discrete(2)


def clip_at(place, steps=10):
    return rlhp.Clip(np.tile(np.float32(place), (steps + 1, 1)), np.zeros(steps, int))


def comparisons(net, pairs, answers):
    inputs = [net.encode(clip) for pair in pairs for clip in pair]
    return PreferenceDataset(inputs, torch.arange(len(inputs)).view(-1, 2), torch.tensor(answers).float())


def fitted(pairs, answers):
    net = RandomFeatures(SPACES, RewardSettings(), seed=0)
    return net, net.fit(comparisons(net, pairs, answers))


def near_zero_is_better(rng, count):
    places = rng.normal(size=(count, 2, 3))
    return [list(map(clip_at, pair)) for pair in places], abs(places[:, 0, 0]) < abs(places[:, 1, 0])


def test_the_loss_is_bradley_terry_with_ties_at_a_half():
    def loss(gap, target):
        return bradley_terry_loss(torch.tensor([gap]), torch.tensor([target]), 0).item()

    assert loss(2.0, 1.0) == pytest.approx(np.log1p(np.exp(-2)), abs=1e-4)
    assert loss(2.0, 0.5) == pytest.approx((loss(2.0, 1.0) + loss(2.0, 0.0)) / 2)


def test_a_curved_reward_is_learned_despite_wrong_labels_which_it_then_doubts():
    rng = np.random.default_rng(0)
    pairs, answers = near_zero_is_better(rng, 100)
    answers[:10] ^= True
    net, held_out = fitted(pairs, answers)
    fresh, truth = near_zero_is_better(rng, 200)
    assert ((net.predict_preferences(comparisons(net, fresh, truth)) > 0.5).numpy() == truth).mean() > 0.85
    doubt = (held_out - torch.tensor(answers).float()).abs()
    assert doubt[:10].mean() > 0.6 > 0.35 > doubt[10:].mean()


@pytest.mark.parametrize("longer_wins", [True, False])
def test_clips_that_end_early_decide_whether_living_pays(longer_wins):
    places = np.random.default_rng(0).normal(size=(20, 2, 3))
    net, _ = fitted([(clip_at(a), clip_at(b, 3)) for a, b in places], [longer_wins] * 20)
    rewards = net.reward_function()(
        places[:, 0], np.zeros(20, int), places[:, 0], np.zeros(20, bool), np.empty((20, 0))
    )
    assert ((rewards > 0) == longer_wins).all()


def walks(rng, count, *, terminated=False):
    places = rng.normal(size=(count, 1, 3)) + rng.normal(0, 0.3, (count, 11, 3)).cumsum(1)
    return [rlhp.Clip(one.astype("f"), rng.integers(2, size=10), terminated) for one in places]


def accuracy_on_new_pairs(make_clips, score):
    rng = np.random.default_rng(0)
    old, new = (list(zip(make_clips(rng, count), make_clips(rng, count), strict=True)) for count in (60, 200))
    net, _ = fitted(old, [score(left) > score(right) for left, right in old])
    truth = [score(left) > score(right) for left, right in new]
    return ((net.predict_preferences(comparisons(net, new, truth)) > 0.5).numpy() == truth).mean()


def test_getting_nearer_to_a_point_from_either_side_is_learned():
    assert accuracy_on_new_pairs(walks, lambda clip: -np.diff(abs(clip.observations[[0, -1], 0]))[0]) > 0.85


def test_an_ending_is_good_or_bad_by_where_it_happens():
    def some_end(rng, count):
        return [walks(rng, 1, terminated=rng.random() < 0.5)[0] for _ in range(count)]

    def score(clip):
        return 20 * clip.terminated * np.sign(clip.observations[-1, 1]) + clip.observations[:, 2].mean()

    assert accuracy_on_new_pairs(some_end, score) > 0.8


def test_coming_to_rest_is_told_from_a_crash_in_the_same_place():
    def endings(rng, count):
        clips = walks(rng, count, terminated=True)
        for clip in clips:
            clip.observations[-2] = clip.observations[-1 if rng.random() < 0.5 else -2]
        return clips

    def score(clip):
        return 100 * (clip.observations[-1] == clip.observations[-2]).all() + clip.observations[:, 2].mean()

    assert accuracy_on_new_pairs(endings, score) > 0.88


@pytest.mark.parametrize("hidden", [1, 7, 64])
def test_the_fast_reward_is_the_network(hidden):
    rng, net = np.random.default_rng(1), RandomFeatures(SPACES, RewardSettings(hidden=hidden), seed=0)
    net.fit(comparisons(net, zip(walks(rng, 20), walks(rng, 20, terminated=True), strict=True), [0, 1] * 10))
    (clip,) = walks(rng, 1, terminated=True)
    fast = net.reward_function()(*transitions(clip), terminations(clip), np.empty((len(clip), 0)))
    np.testing.assert_allclose(fast, net.scale * net.returns(net.encode(clip)[:, None]), atol=1e-4)


def chosen(net, clips):
    returns = net.sample_returns(list(map(net.encode, clips))).numpy()
    return list(bald(clips, returns, np.random.default_rng(0), mistake_rate=0.05))


def test_chosen_pairs_share_no_clip():
    clips = [clip_at(place) for place in np.random.default_rng(0).normal(size=(9, 3))]
    pairs = chosen(RandomFeatures(SPACES, RewardSettings(), seed=0), clips)
    assert len({clip for pair in pairs for clip in pair}) == 2 * len(pairs) == 8


def test_the_first_pair_is_the_one_that_the_labels_leave_open():
    """The labels settle the first feature and never vary the second, so only the last two clips are worth a look."""
    rng = np.random.default_rng(0)
    places = rng.normal(size=(60, 2, 3)) * [1, 0, 0] + rng.normal(size=(60, 1, 3)) * [0, 1, 0]
    net, _ = fitted([list(map(clip_at, pair)) for pair in places], places[:, 0, 0] > places[:, 1, 0])
    clips = [clip_at(place) for place in ([-1, 0, 0], [-1, 0, 0], [1, 0, 0], [1.01, 0, 0], [0, -2, 0], [0, 2, 0])]
    assert chosen(net, clips)[0] == (4, 5)


def test_mixed_pairs_get_past_clips_that_the_model_is_very_unsure_of_and_knows_to_be_bad():
    rng, clips = np.random.default_rng(0), [clip_at([0, 0, 0])] * 64
    crashes, best = set(range(32)), set(range(48, 64))
    returns = np.hstack([rng.normal(-100, 20, (32, 32)), rng.normal(np.arange(32) / 4, 1, (32, 32))])

    def shares(selector):
        pairs = [
            pair for _ in range(30) for pair in itertools.islice(selector(clips, returns, rng, mistake_rate=0.05), 8)
        ]
        within = [np.mean([set(pair) <= group for pair in pairs]) for group in (crashes, best)]
        return *within, np.mean([len(set(pair) & crashes) == 1 for pair in pairs])

    assert shares(bald) == (1, 0, 0)
    assert shares(mixed) == pytest.approx((5 / 12, 1 / 3, 1 / 6), abs=0.1)


def test_any_schedule_asks_early_never_backwards_and_spends_the_whole_budget():
    rng = np.random.default_rng(0)
    for _ in range(300):
        labels, steps = int(rng.integers(1, 500)), int(rng.integers(1, 10**6))
        schedule = Schedule(labels, steps, int(rng.integers(1, 50)), int(rng.integers(2, 5000)))
        starts = range(0, steps, schedule.round_steps)
        due = [schedule.labels_due(start) for start in starts]
        assert due[0] >= 1 and due[-1] == labels
        assert all(earlier <= later for earlier, later in itertools.pairwise(due))
        assert all(count >= labels * start / steps for count, start in zip(due, starts, strict=True))


def paid(*rewards):
    return rlhp.Clip(np.zeros((len(rewards) + 1, 1)), np.zeros(len(rewards)), true_rewards=np.array(rewards, float))


@pytest.mark.parametrize(
    ("kind", "answer", "low", "high"),
    [
        ("perfect", "wrong", 0, 0),
        ("mistaken", "wrong", 0.15, 0.25),
        ("stochastic", "wrong", 0.2, 0.4),
        ("random", "wrong", 0.45, 0.55),
        ("skipping", "skip", 0.02, 0.3),
        ("tying", "tie", 0.1, 0.7),
        ("human", "tie", 0.1, 0.7),
        ("human", "wrong", 0.05, 0.15),
    ],
)
def test_each_teacher_errs_in_its_own_way_on_negative_rewards_too(kind, answer, low, high):
    teacher, answers = rlhp.SyntheticGatherer(kind, rate=0.2), []
    for left, right in np.random.default_rng(0).normal(-100, 1, (1000, 2)):
        choice = teacher(paid(left), paid(right))
        answers.append("wrong" if choice == ("right" if left > right else "left") else choice)
    assert low <= answers.count(answer) / 1000 <= high


@pytest.mark.parametrize("unit", [1e-3, 1e4])
def test_the_crowd_errs_and_ties_as_the_doors_workers_did_by_fifths_of_the_gap(unit):
    teacher, pairs = rlhp.SyntheticGatherer("crowd"), unit * np.random.default_rng(0).normal(-100, 1, (5000, 2))
    answers = np.array([teacher(paid(left), paid(right)) for left, right in pairs])
    tied, wrong = answers == "tie", answers == np.where(pairs[:, 0] > pairs[:, 1], "right", "left")
    fifths = np.split(abs(pairs[:, 0] - pairs[:, 1]).argsort(), 5)
    assert [tied[one].mean() for one in fifths] == pytest.approx([0.19, 0.12, 0.07, 0.03, 0.01], abs=0.03)
    assert [wrong[one][~tied[one]].mean() for one in fifths] == pytest.approx([0.34, 0.07, 0.02, 0.06, 0.03], abs=0.04)
    assert {teacher(paid(1), paid(1)) for _ in range(20)} == {"tie"}


def test_the_myopic_teacher_remembers_the_end():
    pair = paid(2, *[0] * 20), paid(*[0] * 20, 1)
    assert (rlhp.SyntheticGatherer()(*pair), rlhp.SyntheticGatherer("myopic")(*pair)) == ("left", "right")
