"""imitation 1.0.1's GAIL on CartPole, with the settings that are commonly used there. Used by speed.py.

It runs in an environment of its own, since imitation pins an older Gymnasium.
"""

import sys

import numpy as np
import torch
from imitation.algorithms.adversarial.gail import GAIL
from imitation.data.types import Trajectory
from imitation.rewards.reward_nets import BasicRewardNet
from imitation.util import logger
from imitation.util.networks import RunningNorm
from imitation.util.util import make_vec_env
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

torch.set_num_threads(1)
arrays, steps = np.load(sys.argv[1]), int(sys.argv[2])
ends = arrays["indices"]
episodes = zip(np.split(arrays["obs"], ends + 1 + np.arange(len(ends))), np.split(arrays["acts"], ends), strict=True)
envs = make_vec_env("CartPole-v1", n_envs=8, rng=np.random.default_rng(0))
agent = PPO("MlpPolicy", envs, batch_size=64, learning_rate=4e-4, gamma=0.95, n_epochs=5, seed=0, device="cpu")
GAIL(
    demonstrations=[Trajectory(observations, actions, None, False) for observations, actions in episodes],
    demo_batch_size=1024,
    gen_replay_buffer_capacity=512,
    n_disc_updates_per_round=8,
    venv=envs,
    gen_algo=agent,
    reward_net=BasicRewardNet(envs.observation_space, envs.action_space, normalize_input_layer=RunningNorm),
    allow_variable_horizon=True,
    custom_logger=logger.configure(".", []),
).train(steps)
print(f"{agent.num_timesteps:,} steps, mean return {evaluate_policy(agent, envs, 16)[0]:.0f}")
