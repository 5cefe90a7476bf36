"""Reward models other than the default: the MLP ensemble, and a user's own."""

import functools
import shutil

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import QUICK_FLAGS, brighter, inline, live_labels, quick, refusal, reported, sql, succeeds
from test_reward import SPACES, clip_at, comparisons, near_zero_is_better

import rlhp
from rlhp.config.schema import RewardSettings
from rlhp.rewards.kinds import make_reward
from rlhp.storage import review
from rlhp.storage.folder import RunFolder

LEVELS = np.float32([[0.1], [0.5], [0.9]])
STEPS = LEVELS, np.ones(3, int), LEVELS


class Slope:
    """NumPy alone: a reward that rises or falls with the level, whichever most labels say."""

    def __init__(self, observation_space, action_space):
        self.fits = 0

    def fit(self, comparisons):
        leads = [(one.left.observations.mean() - one.right.observations.mean()) for one in comparisons]
        self.slope = np.sign(np.sign(leads) @ [one.p_left - 0.5 for one in comparisons])
        self.fits += 1

    def predict(self, observations, actions, next_observations):
        return np.outer([0.5, 1.5], self.slope * (next_observations[:, 0] - 0.5))

    def state_dict(self):
        return {"slope": self.slope, "fits": self.fits}

    def load_state_dict(self, state):
        self.slope, self.fits = state["slope"], int(state["fits"])


class Net(torch.nn.Module):
    def __init__(self, observation_space, action_space, width=4):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(1, width), torch.nn.Dropout(), torch.nn.Linear(width, 1))
        self.register_buffer("unusual", torch.ones(2, dtype=torch.bfloat16))

    def fit(self, comparisons):
        assert self.training and torch.is_grad_enabled()

    def predict(self, observations, actions, next_observations):
        return self.layers(torch.as_tensor(next_observations)).squeeze(-1)


def altered(**methods):
    return type("Slope", (Slope,), methods)


def loaded_fits(run):
    return rlhp.load_reward(run, reward_model=Slope)._net.state_dict()["model/arrays/fits"]


@pytest.fixture(scope="module")
def _sloped(tmp_path_factory):
    path = tmp_path_factory.mktemp("sloped") / "run"
    return rlhp.train(path, quick(labeler="synthetic", steps=4096), reward_model=Slope).path


@pytest.fixture
def sloped(_sloped, run):
    return shutil.copytree(_sloped, run)


@pytest.mark.parametrize(("sign", "action"), [(1, 2), (-1, 0)])
def test_the_agent_learns_from_it_whichever_way_it_points(run, sign, action):
    model = altered(predict=lambda self, *steps: sign * Slope.predict(self, *steps))
    rlhp.train(run, quick(labeler="synthetic", steps=12_000, ppo={"gamma": 0.9, "n_epochs": 4}), reward_model=model)
    assert rlhp.load_policy(run).predict(LEVELS, deterministic=True)[0].tolist() == [action] * 3
    assert reported("status", run)["accuracy"] == (sign > 0)


def test_it_is_exported_without_a_pickle_and_loads_when_given_again(sloped, tmp_path):
    succeeds("export", sloped, export := tmp_path / "export")
    assert "load_reward(this_folder, reward_model=...)" in (export / "README.md").read_text()
    for source in (sloped, export):
        with pytest.raises(rlhp.RlhpError, match=r"<Slope>.*load_reward\(source, reward_model="):
            rlhp.load_reward(source)
        reward = rlhp.load_reward(source, reward_model=Slope)
        low, middle, high = reward.predict(*STEPS)
        assert high == pytest.approx(-low) and high > 1 and middle == 0
        assert reward.uncertainty(*STEPS).shape == (3,) and np.ptp(reward.uncertainty(*STEPS)) > 0.1
    paying = rlhp.LearnedReward(gym.make("toys:Lamp-v0"), reward)
    paying.reset(seed=0)
    level, paid, *_ = paying.step(1)
    assert paid == pytest.approx(high * (level[0] - 0.5) / 0.4, abs=1e-4)


def test_a_run_goes_on_with_it_says_so_without_it_and_can_give_it_up(sloped, caplog):
    before = loaded_fits(sloped)
    assert "reward_model=" in refusal(inline("train", sloped, "--labels", 12))
    assert "--set reward.kind=random_features" in refusal(inline("fit", sloped))
    assert "keeps its own reward" in inline("fit", sloped, "--set", "reward.kind=random_features").stderr
    assert loaded_fits(sloped) == before
    assert rlhp.train(sloped, reward_model=Slope).status()["steps"] == 4096 and "cannot see edits" in caplog.text
    rlhp.train(sloped, rlhp.Config(labels=12), reward_model=Slope)
    assert loaded_fits(sloped) > before
    with pytest.raises(rlhp.RlhpError, match=r"no use for reward\.hidden"):
        rlhp.train(sloped, rlhp.Config(reward={"hidden": 3}), reward_model=Slope)
    assert "reward.kind has changed" in inline("train", sloped, "--set", "reward.kind=random_features").stderr
    assert np.diff(rlhp.load_reward(sloped).predict(*STEPS)).min() > 0
    with pytest.raises(rlhp.RlhpError, match="Leave reward_model= out"):
        rlhp.load_reward(sloped, reward_model=Slope)


def test_a_label_that_is_taken_back_leaves_no_trace_in_a_model_that_goes_on_from_its_last_fit(sloped):
    assert loaded_fits(sloped) > 1
    with RunFolder.open(sloped).connect() as db:
        review.revise(db, 1, "tie", by="owner", owner=True)
    rlhp.train(sloped, reward_model=Slope)
    assert loaded_fits(sloped) == 1


def test_it_sees_no_true_reward_and_cannot_spoil_the_agents_observations(run, tmp_path):
    def fit(self, comparisons):
        Slope.fit(self, comparisons)
        for clip in (clip for one in comparisons for clip in (one.left, one.right)):
            assert clip.true_rewards is None and clip.replay is None
            clip.observations[:] = 7

    def predict(self, *steps):
        rewards = Slope.predict(self, *steps)
        for array in steps:
            array[:] = 0
        return rewards

    runs = [
        rlhp.train(path, quick(labeler="synthetic"), reward_model=model)
        for path, model in ((run, altered(fit=fit, predict=predict)), (tmp_path / "plain", Slope))
    ]
    assert runs[0].rounds() == runs[1].rounds()


def test_a_torch_module_predicts_in_eval_mode_and_may_change_its_shape_between_sittings(run, caplog):
    rlhp.train(run, quick(labeler="synthetic"), reward_model=Net)
    assert [record.message for record in caplog.records if "needs more steps" not in record.message] == [
        "The reward model has one member, and so no uncertainty to choose pairs by. They are random."
    ]
    with pytest.raises(rlhp.RlhpError, match="no uncertainty"):
        rlhp.load_reward(run, reward_model=Net).uncertainty(*STEPS)
    with pytest.raises(rlhp.RlhpError, match="does not take the state"):
        rlhp.load_reward(run, reward_model=(wider := functools.partial(Net, width=5)))
    rlhp.train(run, rlhp.Config(labels=11), reward_model=wider)
    assert "fitted afresh" in caplog.text and rlhp.load_reward(run, reward_model=wider).predict(*STEPS).shape == (3,)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Net(None, None), "an instance of Net"),
        ("mlp", "'kind': 'mlp'"),
        (lambda: Slope(None, None), "too many positional"),
        (altered(fit=None), "lacks fit"),
    ],
)
def test_what_is_no_reward_model_is_refused_before_anything_is_written(run, model, message):
    with pytest.raises(rlhp.RlhpError, match=message):
        rlhp.train(run, quick(), gatherer=brighter, reward_model=model)
    assert not run.exists()


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"predict": lambda _, before, *__: before}, r"shape \(\d+, 1\).*squeeze"),
        ({"predict": lambda *steps: Slope.predict(*steps).T}, "Transpose it"),
        ({"load_state_dict": lambda *_: None}, "no attribute 'slope'.*Put all that predict needs"),
        ({"predict": lambda *_: None}, "one NoneType"),
        ({"predict": lambda _, before, *__: before[:, 0] * np.nan}, "NaN"),
        ({"state_dict": lambda _: {"trees": [object()]}}, "a list under 'trees'"),
        ({"state_dict": lambda _: None}, "a dict of arrays"),
    ],
)
def test_a_slip_is_named_and_costs_no_label(run, methods, message):
    with pytest.raises(rlhp.RlhpError, match=message):
        rlhp.train(run, quick(), gatherer=brighter, reward_model=altered(**methods))
    given = live_labels(run)
    rlhp.train(run, gatherer=brighter, reward_model=Slope)
    assert given and live_labels(run)[: len(given)] == given


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"load_state_dict": lambda self, _: setattr(self, "slope", 0)}, "once it is saved and loaded"),
        ({"predict": lambda _, before, *__: torch.rand(2, len(before))}, "pure function"),
    ],
)
def test_a_model_that_would_load_as_another_reward_is_refused_at_the_first_fit(run, methods, message):
    with pytest.raises(rlhp.RlhpError, match=message):
        rlhp.train(run, quick(), gatherer=brighter, reward_model=altered(**methods))
    assert live_labels(run) and rlhp.open_run(run).rounds() == []


def mlp(**settings):
    return make_reward(SPACES, RewardSettings(kind="mlp", **settings), seed=0)


def test_the_mlp_learns_a_reward_that_needs_all_three_inputs_at_once():
    def labelled(count):
        places = rng.normal(size=(count, 2, 3))
        products = places.prod(2)
        return comparisons(net, [[clip_at(place, 2) for place in pair] for pair in places], np.diff(products)[:, 0] < 0)

    rng, net = np.random.default_rng(0), mlp(members=2)
    net.fit(labelled(2000))
    fresh = labelled(500)
    assert ((net.predict_preferences(fresh) > 0.5) == fresh.p_left).float().mean() > 0.85


@pytest.mark.parametrize("longer_wins", [True, False])
def test_clips_that_end_early_decide_whether_the_mlp_pays_for_living(longer_wins):
    places, net = np.random.default_rng(0).normal(size=(20, 2, 3)), mlp()
    net.fit(comparisons(net, [(clip_at(a), clip_at(b, 3)) for a, b in places], [longer_wins] * 20))
    assert (net.reward_function()(places[:, 0], np.zeros(20, int), places[:, 0]).mean() > 0) == longer_wins


@pytest.mark.parametrize("kind", ["random_features", "mlp"])
def test_uncertainty_is_larger_away_from_the_labels(kind):
    rng, net = np.random.default_rng(0), make_reward(SPACES, RewardSettings(kind=kind), seed=0)
    net.fit(comparisons(net, *near_zero_is_better(rng, 60)))
    near, far = (
        net.uncertainty(one, np.zeros(99, int), one, np.zeros(99, bool), np.empty((99, 0))).mean()
        for one in rng.normal(0, [[[1]], [[4]]], (2, 99, 3))
    )
    assert far > 1.3 * near > 0


@pytest.mark.parametrize("env", ["Lamp", "Photo", "Panel"])
def test_the_mlp_is_chosen_by_a_setting_and_reads_any_observation(run, tmp_path, env):
    flags = "--env", f"toys:{env}-v0", "--labeler", "synthetic", "--labels", 16, "--steps", 1024, *QUICK_FLAGS
    succeeds("train", run, *flags, "--set", "reward.kind=mlp", "--set", "reward.members=2")
    succeeds("train", run, "--labels", 17)
    assert sql(run, "SELECT 1 FROM queries WHERE answers > 0 AND held_out IS NULL") == []
    lamp, paid = gym.make(f"toys:{env}-v0"), []
    paying = rlhp.LearnedReward(lamp, rlhp.load_reward(run))
    for lamp.unwrapped.level in [paying.reset(seed=0) and 40, 40, 210, 210]:
        paid.append(paying.step(1)[1])
    assert paid[3] > paid[1] + 0.5


def test_a_fit_can_try_the_mlp_on_any_runs_labels_and_gail_refuses_it(trained, lamp_demos, tmp_path):
    before = rlhp.load_reward(trained).predict(*STEPS)
    assert reported("fit", trained, "--set", "reward.kind=mlp")["accuracy"] > 0.7
    assert not np.allclose(rlhp.load_reward(trained).predict(*STEPS), before, atol=0.01)
    config = quick(steps=512, demos=lamp_demos, algorithm="gail")
    with pytest.raises(rlhp.RlhpError, match=r"Leave reward\.kind out"):
        rlhp.imitate(tmp_path / "gail", config.model_copy(update={"reward": RewardSettings(kind="mlp")}))
    assert rlhp.load_reward(rlhp.imitate(tmp_path / "gail", config)).uncertainty(*STEPS).min() > 0


def test_every_part_that_is_missing_is_named_at_once(run):
    rlhp.train(run, quick(labeler="synthetic", steps=256), reward_model=Slope, selector=lambda *_: [(0, 1)])
    with pytest.raises(rlhp.RlhpError, match=r"(?s)reward_model=.*selector="):
        rlhp.train(run)
