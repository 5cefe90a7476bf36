"""Other people's policies."""

import base64
import copy
import importlib.util
import json
import os
import pickle
import shutil
import sys
import types
import zipfile

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from helpers import QUICK_FLAGS, inline, refusal, reported, succeeds
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import rlhp

TANH = {"activation_fn": torch.nn.Tanh, "net_arch": [16, 8]}
ELU = {"activation_fn": torch.nn.ELU, "net_arch": {"pi": [12], "vf": [7, 5]}}
SMALL = {"buffer_size": 100}


@pytest.mark.parametrize(
    ("folder", "flags", "listed", "noise"),
    [
        ("ppo/CartPole-v1_1", [], 500, 0),
        ("ppo/MountainCar-v0_1", ["--episodes", 32], -110, 12),
        ("sac/Pendulum-v1_1", ["--episodes", 64], -157, 30),
        ("ppo/Swimmer-v3_1", ["--env", "Swimmer-v5", "--episodes", 3], 271, 12),
    ],
)
def test_each_zoo_expert_scores_its_listed_return(real_data, monkeypatch, folder, flags, listed, noise):
    assert importlib.util.find_spec("gym") is None
    monkeypatch.delattr(pickle, "loads")
    assert reported("evaluate", real_data / "experts" / folder, *flags)["mean_return"] == pytest.approx(
        listed, abs=noise
    )


@pytest.mark.parametrize(
    ("algorithm", "env", "options"),
    [
        ("PPO", "Pendulum-v1", {"policy_kwargs": ELU, "n_steps": 64, "use_sde": True}),
        ("PPO", "toys:Panel-v0", {"n_steps": 64}),
        ("A2C", "CartPole-v1", {}),
        ("SAC", "Pendulum-v1", {"policy_kwargs": TANH, **SMALL}),
        ("TD3", "Pendulum-v1", {"policy_kwargs": TANH, **SMALL}),
        ("DDPG", "Pendulum-v1", SMALL),
        ("DQN", "CartPole-v1", {"policy_kwargs": TANH, **SMALL}),
    ],
)
def test_a_zip_of_any_name_acts_as_the_model_that_was_saved(tmp_path, algorithm, env, options):
    env = gym.make(env)
    several = isinstance(env.observation_space, gym.spaces.Dict)
    if several:
        env = gym.wrappers.FilterObservation(env, ["level", "band", "bits"])
    model = getattr(sb3, algorithm)(
        "MultiInputPolicy" if several else "MlpPolicy", env, seed=0, **copy.deepcopy(options)
    )
    model.learn(8).save(tmp_path / "my model.zip")
    policy = rlhp.load_policy(tmp_path / "my model.zip")
    for seen in [env.observation_space.sample() for _ in range(30)]:
        np.testing.assert_allclose(*(one.predict(seen, deterministic=True)[0] for one in (policy, model)), atol=1e-6)


@pytest.fixture
def stacked(tmp_path):
    """A Zoo folder whose expert trained on 8 environments, behind a normaliser and a frame stack."""
    home = tmp_path / "zoo" / "Pendulum-v1"
    home.mkdir(parents=True)
    envs = VecFrameStack(VecNormalize(make_vec_env("Pendulum-v1", 8, seed=0)), 3)
    model = sb3.PPO("MlpPolicy", envs, n_steps=16, n_epochs=1, seed=0).learn(128)
    model.save(home.with_suffix(".zip"))
    envs.venv.save(home / "vecnormalize.pkl")
    envs.venv.training = False
    (home / "config.yml").write_text("normalize: true\nframe_stack: 3\npolicy: MlpPolicy\n")
    return home, model, envs


def test_the_normaliser_and_the_frame_stack_are_rebuilt_across_resets(stacked):
    home, model, envs = stacked
    policy, seen, state, starts = rlhp.load_policy(home.parent), envs.reset(), None, None
    for _ in range(210):
        actions, state = policy.predict(envs.venv.get_original_obs(), state, starts, deterministic=True)
        np.testing.assert_allclose(actions, model.predict(seen, deterministic=True)[0], atol=1e-5)
        seen, _, starts, _ = envs.step(actions)


@pytest.mark.slow
def test_an_expert_saved_with_8_environments_trains_on_with_2(stacked, run):
    flags = "--env", "Pendulum-v1", "--labeler", "synthetic", "--labels", 4, "--steps", 512, *QUICK_FLAGS
    succeeds("train", run, "--expert", stacked[0].parent, *flags, "--set", "ppo.n_envs=2")
    shutil.rmtree(stacked[0].parent)
    succeeds("train", run, "--steps", 768)
    assert reported("status", run)["steps"] == 768


def test_what_cannot_be_restored_is_named(stacked):
    home = stacked[0]
    assert "Box(3,), but CartPole-v1 has Box(4,)" in refusal(inline("evaluate", home.parent, "--env", "CartPole-v1"))
    (home / "vecnormalize.pkl").unlink()
    assert "lacks its normaliser" in refusal(inline("evaluate", home.parent))
    (home / "config.yml").write_text("env_wrapper:\n- my.Smoothing: {rate: 1}\n")
    assert "my.Smoothing, a wrapper that rlhp cannot rebuild" in refusal(inline("evaluate", home.parent))


def test_a_normaliser_inside_the_policy_is_applied_without_imitation(tmp_path, monkeypatch):
    class NormalizeFeaturesExtractor(FlattenExtractor):
        __module__, __qualname__ = "imitation.policies.base", "NormalizeFeaturesExtractor"

        def __init__(self, space):
            super().__init__(space)
            self.normalize = torch.nn.Module()
            for name, value in {"running_mean": [1.0, 2, 3], "running_var": [4.0, 1e-5, 9], "count": 7}.items():
                self.normalize.register_buffer(name, torch.tensor(value))

        def forward(self, seen):
            return (seen - self.normalize.running_mean) / (self.normalize.running_var + 1e-5).sqrt()

    with monkeypatch.context() as patch:
        for name in ("imitation", "imitation.policies", "imitation.policies.base"):
            patch.setitem(sys.modules, name, module := types.ModuleType(name))
        module.NormalizeFeaturesExtractor = NormalizeFeaturesExtractor
        model = sb3.PPO(
            "MlpPolicy", "Pendulum-v1", policy_kwargs={"features_extractor_class": NormalizeFeaturesExtractor}
        )
        model.save(tmp_path / "a.zip")
    seen = np.float32([1, 2.001, 0])
    np.testing.assert_allclose(
        *(one.predict(seen, deterministic=True)[0] for one in (rlhp.load_policy(tmp_path), model))
    )


class Doubling(FlattenExtractor):
    def forward(self, observations):
        return 2 * observations


def test_a_network_of_its_own_needs_trust(tmp_path):
    model = sb3.PPO("MlpPolicy", "Pendulum-v1", policy_kwargs={"features_extractor_class": Doubling}, seed=0)
    model.save(path := tmp_path / "own.zip")
    assert "--trust" in refusal(inline("evaluate", path, "--env", "Pendulum-v1"))
    seen = np.float32([1, 0, 3])
    assert (
        rlhp.load_policy(path, trust=True).predict(seen, deterministic=True)[0]
        == model.predict(seen, deterministic=True)[0]
    )


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("place", ["observation_space", "policy_kwargs", "policy.pth", "normaliser", "episodes"])
def test_no_part_of_a_file_is_run(stacked, tmp_path, place):
    home, trap = stacked[0], Trap(tmp_path / "sprung")
    with zipfile.ZipFile(home.with_suffix(".zip")) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    if place == "policy.pth":
        torch.save({"weights": trap}, tmp_path / "weights")
        members[place] = (tmp_path / "weights").read_bytes()
    elif place in ("normaliser", "episodes"):
        (home / "vecnormalize.pkl").write_bytes(pickle.dumps([trap]))
    else:
        pickled = {":serialized:": base64.b64encode(pickle.dumps(trap)).decode()}
        members["data"] = json.dumps(json.loads(members["data"]) | {place: pickled})
    with zipfile.ZipFile(home.with_suffix(".zip"), "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    arguments = (
        ["import", tmp_path / "run", home / "vecnormalize.pkl"] if place == "episodes" else ["evaluate", home.parent]
    )
    assert "--trust" in refusal(inline(*arguments)) and not trap.path.exists()


def test_an_expert_run_is_an_ordinary_run_and_its_plain_zip_loads(run, tmp_path):
    succeeds("expert", run, "--env", "toys:Blind-v0", "--steps", 4096, *QUICK_FLAGS, "--set=ppo.n_epochs=8")
    assert (reported("status", run)["state"], reported("status", run)["label_budget"]) == ("finished", 0)
    succeeds("export", run, tmp_path / "out")
    sources = run, tmp_path / "out", tmp_path / "out" / "policy_sb3.zip"
    [score] = {reported("evaluate", source, "--env", "toys:Lamp-v0")["mean_return"] for source in sources}
    assert score > 30
    with pytest.raises(rlhp.RlhpError, match="no learned reward"):
        rlhp.load_reward(run)
