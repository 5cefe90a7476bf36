"""Any Stable-Baselines3 algorithm as the agent."""

import copy
import functools
import shutil

import gymnasium as gym
import numpy as np
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch
from helpers import brighter, inline, refusal, sql, succeeds
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecNormalize

import rlhp
from rlhp.agents import replay
from rlhp.config.merging import merge
from rlhp.exchange.exports import PLAIN_POLICY
from rlhp.models.checkpoints import Checkpoint
from rlhp.types import stack

SMALL = {"policy_kwargs": {"net_arch": [16], "activation_fn": torch.nn.ELU}}
SELDOM = {"train_freq": 32, "batch_size": 16, "buffer_size": 2000}
LEVELS = np.float32([[0.3], [0.7]])


def config(**settings):
    usual = {"env": "toys:Lamp-v0", "labeler": "synthetic", "labels": 8, "steps": 768, "queries": {"rounds": 3}}
    return rlhp.Config(**merge(usual, settings))


class Kept:
    """An agent that keeps the last algorithm that it made, to be looked into."""

    def __init__(self, kind=sb3.DQN, policy="MlpPolicy", **kwargs):
        self.make = functools.partial(kind, policy, **copy.deepcopy(SMALL | SELDOM | kwargs))  # SAC adds to it

    def __call__(self, env):
        self.model = self.make(env)
        return self.model


class Doubled(FlattenExtractor):
    def forward(self, observations):
        return 2 * super().forward(observations)


class Everything(FlattenExtractor):
    """For a Dict whose picture is too small for SB3's CNN."""

    def forward(self, observations):
        return torch.cat([one.flatten(1) for one in observations.values()], dim=1)


class Watch(BaseCallback):
    def __init__(self, look, stop_at=None):
        super().__init__()
        self.look, self.stop_at, self.seen = look, stop_at, []

    def _on_training_start(self):
        self.at_start = self.look(self.model)

    def _on_step(self):
        self.seen.append((self.num_timesteps, self.look(self.model)))
        return self.num_timesteps != self.stop_at


def lower_actions(left, right):
    return "left" if left.actions.mean() < right.actions.mean() else "right"


def same(first, second):
    return first.keys() == second.keys() and all(first[key].equal(second[key]) for key in first)


def last_checkpoint(run):
    return sorted(run.glob("checkpoints/*.safetensors"))[-1]


@pytest.mark.parametrize(
    ("kind", "policy", "kwargs"),
    [
        (sb3.A2C, "MlpPolicy", SMALL),
        (sb3.PPO, "MlpPolicy", SMALL | {"n_steps": 128, "n_epochs": 1, "use_sde": True}),
        (sb3.SAC, "MlpPolicy", SMALL | SELDOM | {"use_sde": True}),
        (sb3.TD3, "MlpPolicy", SMALL | SELDOM | {"train_freq": (1, "episode"), "gradient_steps": 2}),
        (sb3_contrib.TQC, "MlpPolicy", SMALL | SELDOM),
        (sb3_contrib.CrossQ, "MlpPolicy", SMALL | SELDOM),
        (sb3_contrib.TRPO, "MlpPolicy", SMALL | {"n_steps": 128}),
        (sb3_contrib.RecurrentPPO, "MlpLstmPolicy", {"policy_kwargs": {"lstm_hidden_size": 4}, "n_epochs": 1}),
        (sb3_contrib.ARS, "LinearPolicy", {"n_delta": 2}),
    ],
    ids=lambda one: getattr(one, "__name__", ""),
)
@pytest.mark.slow
def test_each_algorithm_trains_resumes_and_loads_without_being_given_again(run, tmp_path, kind, policy, kwargs):
    agent = functools.partial(kind, policy, **copy.deepcopy(kwargs))
    rlhp.train(run, config(env="Pendulum-v1", episode_steps=50, steps=512), agent=agent)
    before = rlhp.load_policy(run).state_dict()
    watch = Watch(lambda model: {key: one.clone() for key, one in model.policy.state_dict().items()})
    rlhp.train(run, rlhp.Config(steps=1200), agent=agent, callback=watch)
    assert same(watch.at_start, before) and not same(watch.model.policy.state_dict(), before)
    succeeds("export", run, export := tmp_path / "export")
    assert f"`{kind.__name__}.load`" in (export / "README.md").read_text()
    seen = np.random.default_rng(0).uniform(-1, 1, (5, 3)).astype(np.float32)
    for loaded in (rlhp.load_policy(export), kind.load(export / PLAIN_POLICY)):
        assert loaded.predict(seen, deterministic=True)[0] == pytest.approx(
            watch.model.predict(seen, deterministic=True)[0]
        )


def test_a_class_alone_will_do_and_learns_the_labelers_taste_not_the_environments(run):
    rlhp.train(run, config(steps=3072, labels=20), gatherer=lower_actions, agent=sb3.A2C)
    assert rlhp.load_policy(run).predict(LEVELS, deterministic=True)[0].tolist() == [0, 0]
    assert (rlhp.open_run(run).config.agent, rlhp.open_run(run).config.ppo.n_envs) == ("<A2C>", 1)


@pytest.mark.parametrize(
    ("env", "agent"),
    [
        ("Pendulum-v1", Kept(sb3.SAC)),
        ("toys:Photo-v0", Kept()),
        ("toys:Panel-v0", Kept(policy="MultiInputPolicy", policy_kwargs={"features_extractor_class": Everything})),
        ("FrozenLake-v1", Kept(buffer_size=300)),
    ],
)
def test_the_whole_replay_buffer_holds_the_newest_reward(run, env, agent):
    steps = []

    class Noting(gym.Wrapper):
        def reset(self, **kwargs):
            self.last, info = super().reset(**kwargs)
            return self.last, info

        def step(self, action):
            before, (self.last, *rest) = self.last, super().step(action)
            steps.append((self, before, action, self.last, rest[1]))
            return self.last, *rest

    def make(render_mode=None):
        return Noting(gym.make(env))

    rlhp.train(run, config(env=make, ppo={"n_envs": 2}), gatherer=lower_actions, agent=agent)
    buffer, reward = agent.model.replay_buffer, rlhp.load_reward(run)
    for index, recorder in enumerate(agent.model.env.unwrapped.envs):
        taken = [step[1:] for step in steps if step[0].unwrapped is recorder.unwrapped]
        assert len(taken) >= 384  # the explored ones too
        *transitions, terminated = map(stack, zip(*taken[-buffer.size() :], strict=True))
        expected = reward.predict(*transitions, terminated=terminated)
        stored = np.roll(buffer.rewards[: buffer.size(), index], -buffer.pos)
        assert np.ptp(expected) > 0.1 and stored == pytest.approx(expected, abs=5e-3)


def test_resuming_brings_back_the_buffer_the_optimisers_and_the_entropy_coefficient(run):
    def look(model):
        buffer = model.replay_buffer
        moments = model.critic.optimizer.state_dict()["state"].get(0, {}).get("exp_avg", torch.zeros(1))
        return buffer.observations[: buffer.size()].tolist(), moments.tolist(), model.log_ent_coef.item()

    rlhp.train(run, config(env="Pendulum-v1"), agent=(agent := Kept(sb3.SAC, n_steps=3)))
    before, steps = look(agent.model), agent.model.num_timesteps
    rlhp.train(run, rlhp.Config(steps=steps + 32), agent=agent, callback=(watch := Watch(look)))
    assert watch.at_start == before and len(before[0]) == steps and before[2] != 0
    buffer = agent.model.replay_buffer  # wherever one row does not lead to the next, an n-step return stops
    jumps = (buffer.next_observations[: buffer.pos - 1] != buffer.observations[1 : buffer.pos]).any((1, 2))
    assert jumps[steps - 1] and jumps.tolist() == (buffer.timeouts[: buffer.pos - 1, 0] == 1).tolist()


def test_a_setting_that_was_edited_between_sittings_takes_effect(run):
    rlhp.train(run, config(env="Pendulum-v1", steps=300), agent=Kept(sb3.SAC, ent_coef=0.5))
    other = SMALL["policy_kwargs"] | {"optimizer_class": torch.optim.RMSprop}
    rlhp.train(run, rlhp.Config(steps=400), agent=(agent := Kept(sb3.SAC, ent_coef=0.25, policy_kwargs=other)))
    assert agent.model.ent_coef_tensor == 0.25 and agent.model.num_timesteps >= 400


def test_a_checkpoint_keeps_only_the_newest_steps_of_a_large_buffer(run, monkeypatch):
    monkeypatch.setattr(replay, "MOST_SAVED_BYTES", 2800)
    rlhp.train(run, config(), agent=(agent := Kept(buffer_size=500)))
    saved, buffer = Checkpoint.read(last_checkpoint(run)).part("replay"), agent.model.replay_buffer
    assert sum(one.nbytes for one in saved.values()) == 2800
    assert saved["observations"].tolist() == buffer.observations[buffer.pos - 100 : buffer.pos].tolist()


def test_its_schedules_span_the_run_and_a_stop(run):
    agent, watches = Kept(exploration_fraction=1, exploration_final_eps=0), []
    for stop_at in (500, None):
        watches.append(Watch(lambda model: model.exploration_rate, stop_at))
        rlhp.train(run, config(steps=1024), agent=agent, callback=watches[-1])
    seen = dict(watches[0].seen + watches[1].seen)
    assert list(seen)[:1024] == list(range(1, 1025))
    assert [seen[at] for at in (257, 513, 769, 1024)] == pytest.approx([0.75, 0.5, 0.25, 0], abs=0.002)


@pytest.fixture(scope="module")
def _taught(tmp_path_factory):
    return rlhp.train(tmp_path_factory.mktemp("taught") / "run", config(), agent=Kept()).path


@pytest.fixture
def taught(_taught, run):
    return shutil.copytree(_taught, run)


def test_the_same_seed_gives_the_same_agent(taught, tmp_path):
    twin = rlhp.train(tmp_path / "twin", config(), agent=Kept())
    assert same(rlhp.load_policy(twin).state_dict(), rlhp.load_policy(taught).state_dict())


def test_what_cannot_go_on_with_the_trained_agent_is_refused(taught, _trained, tmp_path):
    assert "agent=...). For another agent" in refusal(inline("train", taught, "--steps", 2000))
    assert "trained with agent = <DQN>" in refusal(inline("train", taught, "--set", "agent=ppo"))
    for settings, agent, message in [
        ({}, sb3.A2C, "trained with agent = <DQN>"),
        ({"ppo": {"n_envs": 2}}, Kept(), "trained with ppo.n_envs = 1"),
        ({"ppo": {"clip_range": 0.1}}, Kept(), "no use for ppo.clip_range"),
        ({}, sb3.DQN, "networks differ"),
    ]:
        with pytest.raises(rlhp.RlhpError, match=message):
            rlhp.train(taught, rlhp.Config(steps=1000, **settings), agent=agent)
    assert rlhp.train(taught, agent=Kept()).status()["steps"] >= 1000
    with pytest.raises(rlhp.RlhpError, match="trained with agent = ppo"):
        rlhp.train(shutil.copytree(_trained, tmp_path / "ppo"), agent=sb3.DQN)
    with pytest.raises(rlhp.RlhpError, match="Leave agent= out"):
        rlhp.load_policy(_trained, agent=sb3.DQN)


def test_the_commands_take_it_as_any_other_source(taught, tmp_path):
    succeeds("watch", taught, tmp_path / "agent.gif")
    succeeds("record", taught, tmp_path / "episodes.npz", "--episodes", 1)
    assert f"{rlhp.evaluate(taught)['mean_return']:.1f}" in succeeds("evaluate", taught)


@pytest.mark.slow
def test_a_policy_with_a_class_of_ones_own_is_given_again_and_is_filmed_live(run, tmp_path):
    def gatherer(left, right):
        return brighter(left, right)

    gatherer.needs_video = True
    agent = Kept(policy_kwargs={"features_extractor_class": Doubled})
    rlhp.train(run, config(env="toys:Wild-v0", labels=6), gatherer=gatherer, agent=agent.make)
    assert sql(run, "SELECT showcase FROM rounds ORDER BY number")[-1] != (None,)
    assert "policy has classes of your own" in inline("export", run, export := tmp_path / "export").stderr
    assert not (export / PLAIN_POLICY).exists() and (export / "reel.mp4").exists()
    assert "pass it again as agent=" in refusal(inline("evaluate", export))
    assert isinstance(rlhp.load_policy(export, agent=agent).q_net.features_extractor, Doubled)
    assert rlhp.evaluate(export, agent=agent, episodes=2)["episodes"] == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"algorithm": {"class": "pathlib:Path"}}, "names pathlib:Path"),
        ({"policy": {"class": "stable_baselines3.common.utils:deque"}}, "no BasePolicy"),
        ({"policy_kwargs": {"net_arch": [20_000, 20_000]}}, "larger network"),
    ],
)
def test_a_stored_description_names_nothing_but_sb3s_classes(taught, tmp_path, change, message):
    saved = Checkpoint.read(last_checkpoint(taught))
    saved.about["agent_spec"] |= change
    saved.write(path := tmp_path / "policy.safetensors")
    with pytest.raises(rlhp.RlhpError, match=message):
        rlhp.load_policy(path)


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (sb3.SAC, "could not be made.*Box"),
        (lambda: None, "cannot be called"),
        (lambda env: None, "gave a NoneType"),
        (lambda env: sb3.A2C("MlpPolicy", VecNormalize(env)), "as it is"),
        (lambda env: sb3.A2C("MlpPolicy", "CartPole-v1"), "the env that it is given"),
        (Kept(optimize_memory_usage=True, replay_buffer_kwargs={"handle_timeout_termination": False}), "relabeling"),
        (sb3_contrib.MaskablePPO, "action masks"),
        (sb3.A2C("MlpPolicy", "CartPole-v1"), "an instance of A2C"),
    ],
)
def test_an_agent_that_cannot_train_is_refused_before_anything_is_written(run, agent, message):
    with pytest.raises(rlhp.RlhpError, match=message):
        rlhp.train(run, config(), agent=agent)
    assert not run.exists()


def test_divergence_is_not_blamed_on_the_environment(run):
    with pytest.raises(rlhp.RlhpError, match="diverged"):
        rlhp.train(run, config(env="Pendulum-v1"), agent=Kept(sb3.SAC, learning_rate=1e30, train_freq=1))


def test_demonstrations_seed_its_reward_and_an_expert_may_be_of_its_kind(run, lamp_demos, tmp_path, caplog):
    rlhp.train(run, config(demos=lamp_demos, labeler="none", ppo={"n_epochs": 1}), agent=Kept())
    assert "Only a built-in agent" in caplog.text and "no use for ppo.n_epochs" in caplog.text
    assert np.ptp(rlhp.load_reward(run).predict(LEVELS, [2, 2], LEVELS)) > 0
    expert = rlhp.Config(env="toys:Lamp-v0", algorithm="expert", steps=256)
    rlhp.train(tmp_path / "expert", expert, agent=(agent := Kept()))
    buffer = agent.model.replay_buffer
    assert buffer.rewards[:256] == pytest.approx(buffer.next_observations[:256, :, 0])
    with pytest.raises(rlhp.RlhpError, match="no use for agent="):
        rlhp.train(tmp_path / "gail", config(demos=lamp_demos, algorithm="gail"), agent=Kept())
