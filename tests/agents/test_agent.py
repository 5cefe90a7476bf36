"""What rlhp adds to PPO: input statistics, staggered episodes, and a start from a rare goal."""

import functools
import itertools

import gymnasium as gym
import numpy as np
import pytest
import torch
import toys
from helpers import brighter, lamp_clip, quick
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv

import rlhp
from rlhp.agents.exploration import Detour
from rlhp.agents.extractors import NormalizingExtractor
from rlhp.agents.ppo import make_ppo
from rlhp.agents.ppo_update import FastPPO
from rlhp.agents.views import AgentView
from rlhp.config.merging import named_in
from rlhp.config.schema import PpoSettings
from rlhp.envs.factory import EnvFactory
from rlhp.envs.info import inspect_env
from rlhp.envs.sizing import resolve
from rlhp.storage import labels, queries
from rlhp.storage.folder import RunFolder
from rlhp.types import Quit
from rlhp.wording.progress import message


def test_input_statistics_are_those_of_all_that_was_seen():
    rng, extractor = np.random.default_rng(0), NormalizingExtractor(gym.spaces.Box(-np.inf, np.inf, (3,)))
    seen = [rng.normal(rng.normal(0, 3, 3), rng.uniform(0.1, 5, 3), (size, 3)).astype("f") for size in (500, 1, 0, 70)]
    for batch in seen:
        extractor.update_statistics(batch)
    standard = extractor(torch.from_numpy(np.concatenate(seen))).numpy()
    assert [*standard.mean(0), *standard.std(0)] == pytest.approx([0, 0, 0, 1, 1, 1], abs=1e-4)


def test_another_first_noise_moves_a_trained_agents_once(run):
    config = quick(env="Pendulum-v1", labeler="synthetic", labels=4, steps=256, ppo={"learning_rate": 1e-9})
    before = rlhp.load_policy(rlhp.train(run, config)).log_std.item()
    for steps in (512, 768):
        rlhp.train(run, rlhp.Config(steps=steps, ppo={"log_std_init": config.ppo.log_std_init - 1}))
        assert rlhp.load_policy(run).log_std.item() == pytest.approx(before - 1, abs=1e-4)


class Endings(BaseCallback):
    """For each copy of the environment, the calls at which its episodes ended."""

    def __init__(self):
        super().__init__()
        self.calls = {}

    def _on_step(self):
        for copy in self.locals["dones"].nonzero()[0]:
            self.calls.setdefault(copy, []).append(self.n_calls)
        return True


def test_episodes_are_staggered_once_and_the_cut_ones_are_not_scored(run):
    settings = {"env": "toys:Summit-v0", "algorithm": "expert", "steps": 4 * 100, "queries": {"rounds": 1}}
    [only_round] = rlhp.train(run, quick(**settings), callback=(endings := Endings())).rounds()[-1:]
    assert [endings.calls[copy] for copy in range(4)] == [[10, 50, 90], [20, 60, 100], [30, 70], [40, 80]]
    assert only_round["true_return"] == -40


@pytest.mark.parametrize(("turns", "least", "most"), [(False, 0.5, 1), (True, 0, 0.2)])
def test_ppo_nearly_starts_again_only_when_the_labels_turn_the_reward_round(run, turns, least, most):
    """It does not learn, so its last layer changes only by shrinking."""

    class Sizes(BaseCallback):
        def _on_step(self):
            sizes.append(self.model.policy.action_net.weight.norm().item())
            return True

    def gatherer(left, right):
        return brighter(right, left) if turns and next(answers) >= 15 else brighter(left, right)

    sizes, answers = [], itertools.count()
    config = quick(labels=80, ppo={"learning_rate": 1e-12}, queries={"selector": "random"})
    rlhp.train(run, config, gatherer=gatherer, callback=Sizes())
    assert least < sizes[-1] / sizes[0] < most


def chance_of_climbing(run):
    """Not the return: an untrained policy's likeliest action may be the right one by luck."""
    policy = rlhp.load_policy(run)
    levels = np.linspace(120, 220, 11, dtype=np.float32)[:, None] / 255
    return float(policy.get_distribution(torch.as_tensor(levels)).distribution.probs[:, 2].mean().detach())


@pytest.mark.parametrize("wanted", [True, False], ids=["is preferred", "is avoided"])
def test_the_agent_starts_from_a_rare_ending_only_if_it(run, wanted):
    teacher = rlhp.SyntheticGatherer()
    config = quick(env="toys:Summit-v0", labels=20, ppo={"learning_rate": 1e-9}, queries={"explore": 0.4})
    rlhp.train(run, config, gatherer=lambda left, right: teacher(left, right) if wanted else teacher(right, left))
    assert (chance_of_climbing(run) > 0.7) if wanted else (chance_of_climbing(run) == pytest.approx(1 / 3, abs=0.03))


def test_the_start_from_a_rare_ending_can_be_turned_off(run):
    queries = {"explore": 0.4, "warm_start": False}
    rlhp.train(
        run, quick(env="toys:Summit-v0", labeler="synthetic", labels=20, ppo={"learning_rate": 1e-9}, queries=queries)
    )
    assert chance_of_climbing(run) == pytest.approx(1 / 3, abs=0.03)


def test_an_expert_whose_reward_is_flat_starts_from_episodes_that_earn_more(run):
    rlhp.train(run, quick(env="toys:Summit-v0", algorithm="expert", steps=8192, ppo={"learning_rate": 1e-9}))
    assert chance_of_climbing(run) > 0.7


def test_a_goal_that_was_found_before_a_stop_is_still_the_start(run):
    """The answers are ties until the stop, and after it nothing more is explored."""
    config = quick(env="toys:Summit-v0", labels=40, ppo={"learning_rate": 1e-9}, queries={"explore": 0.3, "rounds": 8})
    phases, answers = [], iter(["tie"] * 20)

    def tiring(left, right):
        if (answer := next(answers, None)) is None:
            raise Quit
        return answer

    tiring.watch = lambda progress: phases.append(message(progress))
    assert rlhp.train(run, config, gatherer=tiring).status()["rounds"] >= 1
    assert "Looking for behaviour that is not a tie, round 1." in phases
    assert chance_of_climbing(run) == pytest.approx(1 / 3, abs=0.03)
    with RunFolder.open(run).connect() as db:
        ending, endless = lamp_clip(200, 3, terminated=True), lamp_clip(120)
        labels.add_label(db, queries.add_query(db, ending, endless, round_number=1).id, "Bo", "left")
    rlhp.train(run, rlhp.Config(labeler="none"))
    assert chance_of_climbing(run) > 0.7


@pytest.mark.parametrize("actions", [gym.spaces.Discrete(3), gym.spaces.Box(-3, 5, (2, 2))])
@pytest.mark.parametrize("settings", [{"target_kl": 9, "ent_coef": 0.1}, {"target_kl": 0.01, "batch_size": 21}])
def test_the_written_out_update_is_stable_baselines3s(actions, settings):
    observations = gym.spaces.Dict(a=gym.spaces.Box(-1, 1, (3,)), b=gym.spaces.Discrete(4))
    chosen, results = PpoSettings(n_envs=1, n_steps=64, n_epochs=3, learning_rate=0.02, **settings), []
    for update in (FastPPO.train, PPO.train):
        env = DummyVecEnv([lambda: gym.wrappers.TransformReward(toys.Any(observations, actions), lambda _: 1.0)])
        model = make_ppo(env, AgentView(observations, actions), chosen, seed=0)
        model.train = functools.partial(update, model)
        figures = model.learn(64, log_interval=None).logger.name_to_value
        results.append((model.policy.state_dict(), figures))
    (ours, our_figures), (theirs, their_figures) = results
    torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=0)
    assert our_figures.keys() == their_figures.keys()
    assert our_figures["train/clip_fraction"] > 0 and (our_figures["train/n_updates"] < 3) == ("batch_size" in settings)
    for name in set(our_figures) - {"train/loss", "train/approx_kl"}:  # SB3's are of the last batch and epoch
        assert our_figures[name] == pytest.approx(their_figures[name], abs=1e-3), name


def test_the_written_out_forward_pass_is_stable_baselines3s():
    observations, actions = gym.spaces.Box(-1, 1, (2, 3)), gym.spaces.Box(-3, 5, (2, 2))
    env = DummyVecEnv([lambda: toys.Any(observations, actions)])
    policy = make_ppo(env, AgentView(observations, actions), PpoSettings(n_envs=1), seed=0).policy
    seen, results = torch.randn(5, 2, 3, dtype=torch.float64), []
    policy.update_statistics(3 * seen.flatten(1).float().numpy() + 1)
    for parameter in policy.parameters():
        parameter.data += torch.randn_like(parameter) / 5
    for forward in (type(policy).forward, ActorCriticPolicy.forward):
        torch.manual_seed(1)
        results.append(forward(policy, seen))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "actions", [gym.spaces.Box(-3, 5, (2, 2)), gym.spaces.Discrete(3, start=1), gym.spaces.MultiDiscrete([2, 4])]
)
def test_a_detour_keeps_to_the_action_space_and_leaves_the_agents_course(actions):
    actions.seed(0)
    own = np.array([actions.sample() for _ in range(200)])
    pulled = Detour(actions, own, np.random.default_rng(0)).act(own)
    assert all(map(actions.contains, pulled))
    assert (pulled != own).reshape(200, -1).any(1).mean() > 0.3


def test_a_detour_pulls_away_from_the_wall_that_the_agent_pushes_at():
    own = np.ones((50, 1), np.float32)
    assert (Detour(gym.spaces.Box(-1, 1, (1,)), own, np.random.default_rng(0)).act(own) <= 0.3).all()


def test_detours_show_what_the_agent_never_does_and_its_episodes_go_on_after_them(run):
    """The agent only ever waits: its noise is tiny, and it does not learn."""
    shown, ppo = [], {"log_std_init": -9, "learning_rate": 1e-12}

    def gatherer(left, right):
        shown.extend((left, right))
        return "left" if left.observations[:, 0].mean() > right.observations[:, 0].mean() else "right"

    config = quick(env="Pendulum-v1", labels=40, steps=8192, ppo=ppo, queries={"selector": "random", "rounds": 8})
    rlhp.train(run, config, gatherer=gatherer, callback=(endings := Endings()))
    steady = [clip.actions for clip in shown if clip.actions.std() < 0.05]
    assert any(abs(one.mean()) < 0.05 for one in steady) and any(0.7 < abs(one.mean()) < 1.9 for one in steady)
    assert {gap for calls in endings.calls.values() for gap in np.diff(calls)} == {200}


@pytest.mark.parametrize(
    ("settings", "n_steps"),
    [({}, 64), ({"steps": 200_001}, 128), ({"ppo": {"n_envs": 2}}, 128), ({"algorithm": "expert"}, 128)],
)
def test_a_short_run_from_labels_has_short_rollouts_unless_its_user_has_shaped_them(settings, n_steps):
    config = rlhp.Config(env="toys:Lamp-v0", **settings)
    env_info = inspect_env(EnvFactory.of(config))
    assert resolve(config, env_info, chosen=named_in(settings)).ppo.n_steps == n_steps
