"""An expert takes on a style, and keeps its task."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import inline, quick, refusal, reported, succeeds
from stable_baselines3 import PPO, SAC

import rlhp


def calmer(left, right):
    return "left" if abs(left.actions).mean() < abs(right.actions).mean() else "right"


def pushing(source):
    policy, envs, pushes = rlhp.load_policy(source), gym.make_vec("Pendulum-v1", 8), []
    seen = envs.reset(seed=5)[0]
    for _ in range(200):
        pushes.append(actions := policy.predict(seen, deterministic=True)[0])
        seen = envs.step(actions)[0]
    return np.abs(pushes).mean()


@pytest.mark.parametrize(("algorithm", "agent"), [(PPO, "ppo"), (SAC, "sac")])
def test_the_agent_starts_from_an_experts_own_weights(run, tmp_path, algorithm, agent):
    model = algorithm("MlpPolicy", "Pendulum-v1", gamma=0.95, seed=0, policy_kwargs={"net_arch": [24, 12]})
    with torch.no_grad():
        for parameter in model.policy.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    model.save(expert := tmp_path / "expert.zip")
    still = {agent: {"learning_rate": 1e-12}, "reward": {"keep_task": 0.9}}
    config = rlhp.Config(env="Pendulum-v1", expert=expert, agent=agent, labels=4, steps=2048, **still)
    stored, seen = rlhp.train(run, config, gatherer=calmer).config, np.random.default_rng(0).normal(size=(50, 3))
    assert getattr(stored, agent).net_arch == [24, 12] and (agent == "sac" or stored.ppo.gamma == 0.95)
    succeeds("export", run, tmp_path / "export")
    for policy in (rlhp.load_policy(run), algorithm.load(tmp_path / "export" / "policy_sb3.zip")):
        assert policy.predict(seen, deterministic=True)[0] == pytest.approx(
            model.predict(seen, deterministic=True)[0], abs=1e-4
        )


def test_it_keeps_the_return_and_takes_on_the_style_across_a_stop(run, real_data):
    expert = real_data / "experts" / "sac" / "Pendulum-v1_1"
    config = rlhp.Config(env="Pendulum-v1", expert=expert, labels=30, steps=60_000, reward={"keep_task": 0.9})
    asked = []

    def gatherer(left, right):
        asked.append(None)
        if len(asked) == 24:
            raise rlhp.Quit
        return calmer(left, right)

    for _ in range(2):
        rlhp.train(run, config, gatherer=gatherer)
    assert reported("status", run)["automatic_pairs"] == 0
    assert rlhp.evaluate(run)["mean_return"] > 1.1 * rlhp.evaluate(expert, env="Pendulum-v1")["mean_return"]
    assert pushing(run) < 0.5 * pushing(expert)


def test_automatic_pairs_give_way_to_what_a_person_asks_for(run, tmp_path, caplog):
    def darker(left, right):
        return "left" if left.observations.mean() < right.observations.mean() else "right"

    rlhp.train(tmp_path / "expert", quick(algorithm="expert", steps=4096))
    rlhp.train(run, quick(expert=tmp_path / "expert", labels=8, steps=8192, imitation={"pairs": 200}), gatherer=darker)
    dark, bright = rlhp.load_reward(run).predict(seen := np.float32([[0.1], [0.95]]), [1, 1], seen)
    assert dark > bright and rlhp.evaluate(run)["mean_return"] < 0.6 * rlhp.evaluate(tmp_path / "expert")["mean_return"]
    assert "reward.keep_task=0.9" in caplog.text


def test_it_needs_an_expert_and_a_reward(run, tmp_path):
    flags = "--env", "toys:Lamp-v0", "--labeler", "synthetic", "--set", "reward.keep_task=0.9"
    assert "Give --expert" in refusal(inline("train", run, *flags))
    rlhp.train(tmp_path / "expert", quick(algorithm="expert", steps=256))
    unpaid = "--expert", tmp_path / "expert", "--set", "env_kwargs.pay=0"
    assert "pays the expert nothing" in refusal(inline("train", run, *flags, *unpaid)) and not run.exists()
