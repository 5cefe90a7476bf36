"""The private names of other libraries that rlhp cannot do without. Each test fails if its name moves."""

import gymnasium as gym
import pytest
import torch
from helpers import quick
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import rlhp
from rlhp.envs.factory import time_limit
from rlhp.experts.sb3_zips import Zip
from rlhp.sweeps import cluster


@pytest.mark.parametrize("normalised", [True, False])
def test_an_sb3_zip_shows_whether_it_was_trained_under_a_normaliser(tmp_path, normalised):
    env = make_vec_env("CartPole-v1")
    PPO("MlpPolicy", VecNormalize(env) if normalised else env, n_steps=8, batch_size=8).learn(8).save(tmp_path / "a")
    assert Zip.read(tmp_path / "a.zip", trust=False).had_normaliser == normalised


def test_ray_starts_its_dashboard_by_the_method_that_is_replaced():
    """Ray is not started here. test_sweeps.py sees that a real one stays on loopback."""
    cluster.import_ray(None)
    from ray._private.node import Node

    with cluster.without_dashboard() as replaced:
        assert Node.start_api_server is replaced
    assert "start_api_server" in Node.start_head_processes.__code__.co_names


def test_torch_checks_its_distributions_again_after_training(run):
    rlhp.train(run, quick(labeler="synthetic", steps=256))
    with pytest.raises(ValueError, match="scale"):
        torch.distributions.Normal(0.0, -1.0)


def test_a_time_limit_is_found_where_no_spec_states_it():
    assert time_limit(gym.wrappers.TimeLimit(gym.envs.classic_control.CartPoleEnv(), 7)) == 7
