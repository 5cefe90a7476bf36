"""The default reward finds what a wish is about, says so in words, and pays for it."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlhp
from rlhp.config.schema import RewardSettings
from rlhp.rewards.base import PreferenceDataset
from rlhp.rewards.random_features import RandomFeatures
from rlhp.rewards.terms.grammar import Alignment, Axis, Distance, Factor, Table, Term
from rlhp.rewards.terms.layout import Layout
from rlhp.rewards.terms.naming import formula_of, name_of
from rlhp.rewards.terms.sample import Sample
from rlhp.types import terminations, transitions, tree_map

STEPS, ACTIONS = 10, spaces.Box(-1, 1, (2,))


def box(size):
    return spaces.Box(-np.inf, np.inf, (size,))


def scene(rng):
    """A mover, its velocity, three markers that stay where they are, and a flag."""
    velocity = rng.normal(0, 0.5, 2) + rng.normal(0, 0.2, (STEPS + 1, 2)).cumsum(0)
    still = np.tile([*rng.uniform(-1, 1, 6), rng.integers(2)], (STEPS + 1, 1))
    return np.hstack([rng.uniform(-1, 1, 2) + 0.05 * velocity.cumsum(0), velocity, still])


def distance(one, other):
    return np.linalg.norm(one - other, axis=-1)


def to_the_marker(rows):
    return -distance(rows[:, :2], rows[:, 6:8])


def taught(wish, labels, *, seen=lambda rows: rows, space=None, seed=0, **settings):
    """The reward, and the correlation of its returns with the wish's on new clips."""
    rng, net = (
        np.random.default_rng(seed),
        RandomFeatures((space or box(11), ACTIONS), RewardSettings(**settings), seed=0),
    )
    scenes = [scene(rng) for _ in range(2 * labels + 200)]
    actions, worth = rng.uniform(-1, 1, (len(scenes), STEPS, 2)), np.array([wish(one[1:]).sum() for one in scenes])
    clips = [
        net.encode(rlhp.Clip(tree_map(np.float32, seen(one)), np.float32(acted)))
        for one, acted in zip(scenes, actions, strict=True)
    ]
    pairs = torch.arange(2 * labels).view(-1, 2)
    net.fit(PreferenceDataset(clips[:-200], pairs, torch.tensor(worth[pairs[:, 0]] > worth[pairs[:, 1]]).float()))
    return net, np.corrcoef(net.returns(clips[-200:]), worth[-200:])[0, 1]


def terms_of(net):
    """The weight of each one that is paid, by its formula."""
    layout, found = Layout.of(net.spaces, observed=net.encoder.observed), {}
    for term, weight in zip(net.features.terms.terms, net.weights.head[net.features.places["terms"]], strict=True):
        if weight:
            name = formula_of(term, layout) if term.conditions else formula_of(term, layout)[1:-1]
            found[name] = found.get(name, 0) + float(weight * net.scale)
    return found


def main_term(net):
    return max(terms_of(net).items(), key=lambda item: abs(item[1]))


@pytest.mark.parametrize("seed", range(3))
def test_the_distance_to_one_marker_among_three_is_found_and_named(seed):
    net, correlation = taught(to_the_marker, 60, seed=seed)
    name, weight = main_term(net)
    assert (name, weight < 0) == ("distance from (obs[0], obs[1]) to (obs[6], obs[7])", True)
    assert correlation > 0.97


def test_a_dicts_vector_is_never_measured_against_a_change():
    def speed_before(rows):
        return -np.linalg.norm(np.roll(rows[:, 2:4], 1, 0), axis=1)

    parts = spaces.Dict({"position": box(2), "velocity": box(2)})
    net, correlation = taught(
        speed_before, 60, seen=lambda rows: {"position": rows[:, :2], "velocity": rows[:, 2:4]}, space=parts
    )
    assert main_term(net)[0] == "size of velocity" and correlation > 0.95
    assert not [name for name in terms_of(net) if "distance" in name and "change in velocity" in name]


@pytest.mark.parametrize("setting", ["max_terms", "hidden"])
def test_without_terms_it_is_not(setting):
    net, correlation = taught(to_the_marker, 60, **{setting: 0})
    assert not terms_of(net) and correlation < 0.6


@pytest.mark.parametrize("seed", range(3))
def test_neither_the_order_of_the_numbers_nor_their_unit_matters(seed):
    order = np.random.default_rng(seed).permutation(11)
    units = np.array([640, 640, 1e-3, 1e-3, *[640] * 6, 1])
    origins = np.array([320, 240, 0, 0, *[320, 240] * 3, 0])
    net, correlation = taught(to_the_marker, 60, seen=lambda rows: (rows * units + origins)[:, order])
    named = {f"obs[{at}]" for at in np.flatnonzero(np.isin(order, (0, 1, 6, 7)))}
    assert set(main_term(net)[0].translate(str.maketrans("(),", "   ")).split()) == {"distance", "from", "to", *named}
    assert correlation > 0.97


def test_a_goal_environments_keys_name_the_term_and_make_it_quick_to_find():
    def seen(rows):
        return {"achieved_goal": rows[:, :2], "desired_goal": rows[:, 6:8], "observation": rows[:, [2, 3, 4, 5, 8, 9]]}

    space = spaces.Dict(achieved_goal=box(2), desired_goal=box(2), observation=box(6))
    net, correlation = taught(to_the_marker, 20, seen=seen, space=space)
    assert main_term(net)[0] == "distance from achieved_goal to desired_goal" and correlation > 0.95


WISHES = {
    "a fixed place": lambda rows: -distance(rows[:, :2], np.array([0.5, -0.3])),
    "going round": lambda rows: rows[:, 0] * rows[:, 3] - rows[:, 1] * rows[:, 2],
    "a marker for each value of a flag": lambda rows: (
        -distance(rows[:, :2], np.where(rows[:, 10:], rows[:, 4:6], rows[:, 8:10]))
    ),
    "keeping a distance": lambda rows: -abs(distance(rows[:, :2], rows[:, 4:6]) - 1),
}


@pytest.mark.parametrize("wish", WISHES)
def test_other_relations_are_learned(wish):
    net, correlation = taught(WISHES[wish], 150)
    assert terms_of(net) and correlation > 0.9


@pytest.mark.parametrize("seed", range(5))
def test_coin_tosses_bear_out_no_term(seed):
    rng = np.random.default_rng(seed)
    assert not terms_of(taught(lambda rows: rng.normal(size=1), 60, seed=seed)[0])


def test_a_saved_reward_has_the_same_terms_and_pays_the_same():
    net, _ = taught(WISHES["a fixed place"], 60)
    (again := RandomFeatures(net.spaces, RewardSettings(), seed=1)).load_state_dict(net.state_dict())
    clip = rlhp.Clip(np.float32(scene(np.random.default_rng(9))), np.zeros((STEPS, 2), np.float32))
    steps = *transitions(clip), terminations(clip), np.empty((len(clip), 0))
    assert terms_of(again) == terms_of(net) != {}
    np.testing.assert_array_equal(again.reward_function()(*steps), net.reward_function()(*steps))
    np.testing.assert_array_equal(again.uncertainty(*steps), net.uncertainty(*steps))
    assert net.reward_function()(*steps).sum() == pytest.approx(net.scale * net.returns([net.encode(clip)]), abs=1e-3)


def test_a_term_pays_no_more_far_beyond_what_was_labelled():
    net, _ = taught(lambda rows: -to_the_marker(rows), 100)
    far = np.zeros((2, 11), np.float32)
    far[:, 0] = 1e3, 1e6
    rewards = net.reward_function()(far, np.zeros((2, 2), np.float32), far, np.zeros(2, bool), np.empty((2, 0)))
    assert terms_of(net) and rewards[0] == pytest.approx(rewards[1], abs=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_numbers_that_are_constant_repeated_whole_or_huge_give_finite_terms(seed):
    def seen(rows):
        odd = [np.ones(len(rows)), rows[:, 0], np.round(3 * rows[:, 1]) % 6, np.round(rows[:, 2]) % 2 + 1]
        return np.column_stack([rows[:, :4], *odd, 1e9 * rows[:, 4], 3.1 * np.tanh(3 * rows[:, 3]), 1e-9 * rows[:, 5]])

    net, correlation = taught(WISHES["a fixed place"], 60, seen=seen, seed=seed)
    assert correlation > 0.8 and np.isfinite(list(terms_of(net).values())).all()


HERE, THERE, SPEED = (Axis(0), Axis(1)), (Axis(0, 2), Axis(1, 3)), (Axis(4), Axis(5))
NAMED = spaces.Dict(a_cart=box(2), b_goal=box(2), c_speed=box(2), d_mode=spaces.Discrete(2)), ACTIONS


@pytest.mark.parametrize(
    ("term", "name", "value"),
    [
        (Term(Factor(Distance(THERE))), "nearer: a_cart to b_goal", 5),
        (Term(Factor(Distance(THERE)), progress=True), "getting nearer: a_cart to b_goal", 5 - 4),
        (Term(Factor(Distance(SPEED), "off", 3)), "nearer: size of c_speed to 3", 1),
        (Term(Factor(Distance(THERE), "off", 3)), "nearer to 3: distance from a_cart to b_goal", 2),
        (Term(Factor(Distance(THERE), "near", 0, 5)), "less often: a_cart is near b_goal", 0.25),
        (Term(Factor(Axis(1), "above", 2, 1)), "less often: a_cart[1] is above 2", 0.5),
        (Term(Factor(Axis(0)), (Factor(Axis(7)),), baseline=1), "lower: a_cart[0], while d_mode = 1", 3),
        (Term(Factor(Alignment(HERE, (Axis(5), Axis(4, scale=-1))))), "lower: cross product of a_cart and c_speed", 8),
    ],
)
def test_a_terms_name_says_what_it_computes(term, name, value):
    step = np.array([[4.0, 2, 1, 6, 0, 2, 0, 1, 3, *[0] * 7, 0, 0, 0]])
    assert name_of(term, Layout.of(NAMED, observed=8), liked=False) == name
    assert term.values(Table(step, 8)) == pytest.approx([value])


@pytest.mark.parametrize(("agent", "labels", "steps"), [("ppo", 100, 50_000), ("sac", 60, 14_000)])
def test_an_agent_goes_to_the_red_marker_from_a_crowds_answers(run, agent, labels, steps):
    """Standing still gets about -90, and the true reward's agent -12."""
    crowd = {"labeler": "synthetic", "teacher": {"kind": "crowd"}}
    rlhp.train(run, rlhp.Config(env="everyday:Marker", agent=agent, labels=labels, steps=steps, **crowd))
    assert rlhp.evaluate(run, episodes=30)["mean_return"] > -35


@pytest.mark.parametrize("form", [{}, {"baseline": 1.0}, {"progress": True}])
def test_rounding_is_never_taken_for_a_terms_variation(form):
    angles = np.random.default_rng(0).uniform(0, 6, (8, STEPS + 1, 1))
    seen = np.concatenate([np.cos(angles), np.sin(angles)], axis=2).astype(np.float32)
    steps = np.concatenate([seen[:, 1:], np.diff(seen, axis=1), np.zeros((8, STEPS, 1), np.float32)], axis=2)
    sample = Sample(list(steps), np.arange(8).reshape(4, 2), observed=2)
    always_one, varying = (Term(Factor(Distance(axes)), **form) for axes in [(Axis(0), Axis(1)), (Axis(0),)])
    assert not sample.features([always_one]).any() and sample.features([varying]).all()
