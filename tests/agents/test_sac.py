"""The off-policy agent: its written-out update, and everything that a run does with it."""

import copy
import pickle
import shutil
import subprocess
import sys

import numpy as np
import odd_toys
import pytest
import torch
import toys
from gymnasium import spaces
from helpers import brighter, inline, refusal, succeeds
from stable_baselines3 import SAC
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback
from stable_baselines3.common.utils import ConstantSchedule

import rlhp
from rlhp.agents import replay
from rlhp.agents.policies import policy_kwargs
from rlhp.agents.sac_policy import NormalizedSACPolicy
from rlhp.agents.sac_update import Lookahead, Networks, n_step_batch
from rlhp.agents.views import AgentView
from rlhp.config.merging import merge, nested
from rlhp.config.schema import SacSettings
from rlhp.exchange.exports import PLAIN_POLICY

SPACES = spaces.Box(-5, 5, (4,)), spaces.Box(-1, 1, (3,))
PLAY_WITHOUT_RLHP = """
import pickle, sys
sys.modules["rlhp"] = None
from stable_baselines3 import SAC
played = []
for path, observations in pickle.load(sys.stdin.buffer):
    model = SAC.load(path)
    played.append([model.predict(one, deterministic=True)[0] for one in observations])
pickle.dump(played, sys.stdout.buffer)
"""


def config(**settings):
    small = {"sac": {"n_envs": 4, "net_arch": [16], "batch_size": 16}, "queries": {"rounds": 2}, "episode_steps": 40}
    usual = {"env": "Pendulum-v1", "agent": "sac", "labeler": "synthetic", "labels": 6, "steps": 700}
    return rlhp.Config(**merge(usual | small, settings))


def dimmer(base, actions):
    """A lamp that the first of some continuous actions raises and lowers."""

    class Dimmer(base):
        def __init__(self, render_mode=None):
            super().__init__(render_mode)
            self.lamps_own, self.action_space = self.action_space, actions

        def step(self, action):
            assert actions.contains(action), action
            share = (np.ravel(action)[0] - actions.low.flat[0]) / (actions.high.flat[0] - actions.low.flat[0])
            self.action_space = self.lamps_own
            result = super().step(self.lamps_own.start + min(int(3 * share), 2))
            self.action_space = actions
            return result

    return Dimmer


class Watch(BaseCallback):
    def __init__(self, look=lambda model: None, stop_at=None):
        super().__init__()
        self.look, self.stop_at, self.seen = look, stop_at, []

    def _on_training_start(self):
        self.at_start = copy.deepcopy(self.look(self.model))

    def _on_step(self):
        self.seen.append(self.num_timesteps)
        return self.num_timesteps != self.stop_at


def fresh_policy(seed):
    torch.manual_seed(seed)
    return NormalizedSACPolicy(*SPACES, ConstantSchedule(0), **policy_kwargs(AgentView(*SPACES), [8, 6, 7][: 1 + seed]))


def values_by_autograd(layers, inputs):
    units = inputs
    for weight, bias in layers[:-1]:
        units = torch.nn.functional.layer_norm(units @ weight.mT + bias, bias.shape[-1:]).relu()
    return units @ layers[-1][0].mT + layers[-1][1]


@pytest.mark.parametrize("seed", range(3))
def test_the_critics_gradients_are_autograds(seed):
    policy, features, actions, targets = fresh_policy(seed), torch.randn(9, 4), torch.randn(9, 3), torch.randn(9, 1)
    fitting, slopes = Networks(policy).critic_backward(features, actions, targets)
    parameters = [features.requires_grad_(), *policy.critic.parameters()]
    errors = values_by_autograd(policy.critic.layers(), torch.cat([features, actions], 1)) - targets
    written = [fitting.input_slopes(slopes, slice(4)), *(one.grad for one in parameters[1:])]
    torch.testing.assert_close(written, list(torch.autograd.grad(errors.square().mean(1).sum() / 2, parameters)))


@pytest.mark.parametrize("seed", range(3))
def test_the_actors_gradients_and_entropy_are_those_of_sb3s_loss(seed):
    policy, features = fresh_policy(seed), 0.3 * torch.randn(4000, 4)
    torch.manual_seed(9)
    entropy = Lookahead(Networks(policy), features, torch.randn(4000, 3)).actor_backward(0.3)
    torch.manual_seed(9)
    actions, log_prob = policy.actor.action_log_prob(features)
    value = values_by_autograd(policy.critic.layers(), torch.cat([features, actions], 1))
    parameters = list(policy.actor.parameters())
    expected = torch.autograd.grad(0.3 * log_prob.mean() - value.mean(), parameters)
    torch.testing.assert_close([one.grad for one in parameters], list(expected), atol=1e-4, rtol=1e-3)
    assert entropy == pytest.approx(-log_prob.mean().item() / 3, abs=0.03)


@pytest.mark.parametrize("added", [20, 50, 77])
def test_n_step_returns_are_sb3s_across_endings_and_the_buffers_seam(added):
    rng, buffer = np.random.default_rng(added), NStepReplayBuffer(50, *SPACES, device="cpu", n_steps=4, gamma=0.9)
    for _ in range(added):
        done, (before, after) = rng.random() < 0.2, rng.normal(size=(2, 1, 4))
        infos = [{"TimeLimit.truncated": done and rng.random() < 0.5}]
        buffer.add(before, after, rng.normal(size=(1, 3)), rng.normal(size=1), np.array([done]), infos)
    rows = np.arange(buffer.size())
    ours, theirs = n_step_batch(buffer, rows, 0 * rows, gamma=0.9, n_steps=4), buffer._get_samples(rows)
    torch.testing.assert_close(
        [ours.returns, ours.later_observations, ours.discounts],
        [theirs.rewards, theirs.next_observations, theirs.discounts * (1 - theirs.dones)],
        check_dtype=False,
    )


def test_new_input_statistics_change_neither_actions_nor_values():
    policy, rng, seen, actions = fresh_policy(1), np.random.default_rng(0), torch.randn(5, 4), torch.rand(5, 3)
    outputs = []
    for shift in (0, 3):
        policy.update_statistics(rng.normal(shift, 1 + shift, (50, 4)).astype(np.float32))
        outputs.append([policy(seen, True), *policy.critic(seen, actions), *policy.critic_target(seen, actions)])
    torch.testing.assert_close(*outputs)


@pytest.mark.slow
def test_it_swings_the_pendulum_up_from_forty_labels(run):
    succeeds("train", run, "--env=Pendulum-v1", "--agent=sac", "--labeler=synthetic", "--labels=40", "--steps=16000")
    assert rlhp.evaluate(run, episodes=10)["mean_return"] > -300


def test_it_goes_on_from_its_networks_its_optimisers_and_its_buffer(run):
    def state(model):
        moments = [one.optimizer.state_dict()["state"] for one in (model.policy.actor, model.policy.critic)]
        buffer = model.replay_buffer
        return [model.policy.state_dict(), moments, model.log_ent_coef.detach(), buffer.actions[: buffer.size()]]

    rlhp.train(run, config(), callback=(first := Watch()))
    rlhp.train(run, rlhp.Config(steps=1001), callback=(second := Watch(state)))
    torch.testing.assert_close(second.at_start, state(first.model), rtol=0, atol=0)
    assert first.seen + second.seen == list(range(4, 1005, 4))


def test_a_checkpoint_keeps_only_the_newest_steps_of_a_large_buffer(run, monkeypatch):
    monkeypatch.setattr(replay, "MOST_SAVED_BYTES", 4000)
    rlhp.train(run, config(), callback=(first := Watch()))
    rlhp.train(run, rlhp.Config(steps=800), callback=(second := Watch(lambda model: model.replay_buffer.size())))
    assert second.at_start == 25
    assert (second.model.replay_buffer.actions[:25] == first.model.replay_buffer.actions[150:175]).all()


def test_the_buffer_holds_the_newest_reward_with_what_it_says_of_endings(run):
    rlhp.train(
        run, config(env=dimmer(toys.Fuse, spaces.Box(-1, 1)), labels=20, steps=1500), callback=(watch := Watch())
    )
    buffer, reward = watch.model.replay_buffer, rlhp.load_reward(run)
    *steps, paid, dones, timeouts = (getattr(buffer, name)[: buffer.size()] for name in replay.FIELDS)
    before, after, actions = (one.reshape(-1, 1) for one in steps)
    expected = reward.predict(before, actions, after, terminated=(dones > timeouts).ravel())
    assert paid.ravel() == pytest.approx(expected, abs=1e-3)
    assert np.abs(expected - reward.predict(before, actions, after, terminated=[False] * len(actions))).max() > 0.1


@pytest.mark.parametrize(("explore", "tries_others"), [(None, True), (0, False)])
def test_it_trains_on_a_plausible_reward_while_labels_are_to_come_and_then_on_their_mean(run, explore, tries_others):
    class Paid(BaseCallback):
        """At each round's end, how far the buffer's rewards were from those of the round's stored reward."""

        def __init__(self):
            super().__init__()
            self.gaps, self.rounds, self.paid = [], 0, None

        def _on_rollout_start(self):
            if (rounds := len(rlhp.open_run(run).rounds())) > self.rounds:
                self.compare()
            self.rounds = rounds

        def _on_rollout_end(self):
            self.paid = [getattr(self.model.replay_buffer, name)[:20, 0].copy() for name in replay.FIELDS]

        def compare(self):
            before, after, actions, paid, *_ = self.paid
            self.gaps.append(abs(rlhp.load_reward(run).predict(before, 2 * actions, after) - paid).max())

        def _on_step(self):
            return True

    rlhp.train(run, config(labels=30, steps=2048, queries={"explore": explore, "rounds": 4}), callback=(paid := Paid()))
    paid.compare()
    assert (paid.gaps[0] > 0.05) == tries_others and paid.gaps[-1] < 1e-3


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    first = tmp_path_factory.mktemp("sac") / "run"
    rlhp.train(first, config())
    plain = [going_on(shutil.copytree(first, first.with_name(name)), {}) for name in "ab"]
    assert plain[0] == plain[1]
    return first, plain[0]


def going_on(run, settings):
    rlhp.train(run, rlhp.Config(steps=3000, **merge({"sac": {"updates_per_step": 0.02}}, settings)))
    return [tensor.tolist() for tensor in rlhp.load_policy(run).state_dict().values()]


APPLIED = dict(updates_per_step=0.05, batch_size=8, learning_rate=0.01, gamma=0.5, n_steps=1, tau=1, buffer_size=2048)
REFUSED = {
    "sac.n_envs": (2, "trained with sac.n_envs = 4"),
    "sac.net_arch": ([8], r"trained with sac.net_arch = \[16\]"),
    "sac.device": ("cuda:99", "sac.device=cpu"),
    "agent": ("ppo", "trained with agent = sac"),
    "ppo.gamma": (0.5, "agent is sac, which has no use for ppo.gamma"),
}


@pytest.mark.parametrize("key", [*(f"sac.{name}" for name in SacSettings.model_fields), "agent", "ppo.gamma"])
def test_on_resuming_a_setting_applies_or_is_refused(finished, run, key):
    shutil.copytree(finished[0], run)
    if key in REFUSED:
        with pytest.raises(rlhp.RlhpError, match=REFUSED[key][1]):
            going_on(run, nested(key, REFUSED[key][0]))
    else:
        assert going_on(run, nested(key, APPLIED[key.removeprefix("sac.")])) != finished[1]


ODD_ENVIRONMENTS = [
    dimmer(toys.Lamp, spaces.Box(np.float32([2, -1]), np.float32([10, -1]))),  # one action cannot move
    dimmer(toys.Gauges, spaces.Box(-3, 1, (2, 2))),
    dimmer(odd_toys.Nested, spaces.Box(0, 1, (), np.float64)),
    dimmer(toys.Panel, spaces.Box(-1, 1)),
    odd_toys.Notches,
]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*(values are equal|Casting input)")
def test_any_spaces_train_and_export_a_zip_that_plain_sb3_plays(tmp_path):
    cases, expected = [], []
    for number, make in enumerate(ODD_ENVIRONMENTS):
        run = rlhp.train(tmp_path / f"run{number}", config(env=make, steps=400)).path
        succeeds("export", run, export := tmp_path / f"export{number}")
        assert "`SAC.load`" in (export / "README.md").read_text()
        cases.append((export / PLAIN_POLICY, seen := [make().reset(seed=seed)[0] for seed in range(3)]))
        played = [
            [rlhp.load_policy(source).predict(one, deterministic=True)[0] for one in seen]
            for source in (run, export, export / PLAIN_POLICY)
        ]
        np.testing.assert_allclose(played[1:], [played[0]] * 2, atol=1e-4)
        expected.append(played[0])
    plain = subprocess.run([sys.executable, "-c", PLAY_WITHOUT_RLHP], input=pickle.dumps(cases), capture_output=True)
    assert plain.returncode == 0, plain.stderr.decode()
    for ours, theirs in zip(expected, pickle.loads(plain.stdout), strict=True):
        np.testing.assert_allclose(theirs, ours, atol=1e-4)


def test_a_callback_saves_zips_that_load_and_another_stops_the_run(run, tmp_path):
    saving, watch = CheckpointCallback(100, str(tmp_path / "zips")), Watch(stop_at=400)
    seen = np.float32([[1, 0, 3]])
    assert rlhp.train(run, config(), callback=[saving, watch]).status()["steps"] == 400
    (path,) = (tmp_path / "zips").iterdir()
    for loaded in (rlhp.load_policy(path), SAC.load(path)):
        assert loaded.predict(seen, deterministic=True)[0] == watch.model.predict(seen, deterministic=True)[0]


def test_the_critics_train_the_cnn(run):
    watch = Watch(lambda model: list(model.policy.extractor.parameters()))
    rlhp.train(run, config(env=dimmer(toys.Photo, spaces.Box(-1, 1)), steps=400), gatherer=brighter, callback=watch)
    assert watch.at_start
    assert not any(map(torch.equal, watch.at_start, watch.model.policy.extractor.parameters()))


def test_an_expert_learns_and_others_start_from_it_or_from_its_episodes(tmp_path, monkeypatch):
    def brightens(run):
        return rlhp.load_policy(run).predict(np.float32([[0.3], [0.6]]), deterministic=True)[0].min() > 4 / 3

    monkeypatch.setattr("rlhp.teaching.algorithms.pretraining.CLONING_STEPS", 200)
    expert, demos, env = tmp_path / "expert", tmp_path / "demos.npz", "toys:Joints"
    flags = "--set=episode_steps=40", "--set=sac.net_arch=[32,32]", "--set=sac.gamma=0.8", "--set=sac.n_steps=1"
    succeeds("expert", expert, "--env", env, "--agent=sac", "--steps=5000", *flags)
    assert brightens(expert)
    succeeds("record", expert, demos, "--episodes", 3)
    for start in ({"demos": str(demos)}, {"expert": str(expert)}):
        run = rlhp.train(
            tmp_path / f"from-{min(start)}",
            config(env=env, steps=400, sac={"net_arch": [32, 32]}, **start),
            callback=(watch := Watch()),
        )
        assert brightens(run)
        assert watch.model.replay_buffer.size() * 4 >= 400 + 120  # the demonstrations are in it too


def test_discrete_actions_are_refused_before_anything_is_written(run, tmp_path):
    for command in (["train", run, "--labeler=synthetic"], ["expert", run], ["check", "--clip", tmp_path / "a.mp4"]):
        message = refusal(inline(*command, "--env=CartPole-v1", "--agent=sac"))
        assert "SAC needs continuous actions" in message and "--agent ppo" in message
    assert not run.exists()


@pytest.mark.slow
def test_check_advises_sac_for_many_actions_and_then_tries_it(tmp_path):
    flags = ["check", "--env=toys:Joints", "--clip", tmp_path / "a.mp4", "--set=ppo.n_steps=8"]
    assert "SAC is likely to do better than PPO, with 3 continuous actions" in inline(*flags).stdout
    tried = inline(*flags, "--agent=sac").stdout
    assert "likely" not in tried and "works, for 2,048 steps" in tried
