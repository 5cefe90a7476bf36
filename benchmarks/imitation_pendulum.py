"""imitation 1.0.1's preference comparisons on Pendulum, with its authors' tuned settings. Used by speed.py.

It runs in an environment of its own, since imitation pins an older Gymnasium.
"""

import sys

import numpy as np
import torch
from imitation.algorithms import preference_comparisons as theirs
from imitation.policies.base import FeedForward32Policy, NormalizeFeaturesExtractor
from imitation.rewards.reward_nets import BasicRewardNet
from imitation.util import logger
from imitation.util.networks import RunningNorm
from imitation.util.util import make_vec_env
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

seed = int(sys.argv[1])
torch.set_num_threads(1)
torch.manual_seed(seed)
rng, quiet = np.random.default_rng(seed), logger.configure(".", [])
envs = make_vec_env("Pendulum-v1", n_envs=8, rng=rng)
reward = BasicRewardNet(envs.observation_space, envs.action_space, normalize_input_layer=RunningNorm)
normalised = {
    "features_extractor_class": NormalizeFeaturesExtractor,
    "features_extractor_kwargs": {"normalize_class": RunningNorm},
}
ppo = {"n_steps": 2048 // 8, "batch_size": 64, "n_epochs": 15, "learning_rate": 2e-3, "clip_range": 0.1}
ppo |= {"ent_coef": 0.01, "gamma": 0.97, "gae_lambda": 0.9}
agent = PPO(FeedForward32Policy, envs, policy_kwargs=normalised, seed=seed, device="cpu", **ppo)
shared = {"rng": rng, "custom_logger": quiet}
theirs.PreferenceComparisons(
    theirs.AgentTrainer(agent, reward, envs, exploration_frac=0.05, **shared),
    reward,
    num_iterations=60,
    fragmenter=theirs.RandomFragmenter(warning_threshold=0, **shared),
    preference_gatherer=theirs.SyntheticGatherer(**shared),
    reward_trainer=theirs.BasicRewardTrainer(
        theirs.PreferenceModel(reward), theirs.CrossEntropyRewardLoss(), epochs=10, **shared
    ),
    fragment_length=100,
    initial_comparison_frac=0.1,
    initial_epoch_multiplier=4,
    query_schedule="hyperbolic",
    custom_logger=quiet,
).train(total_timesteps=50_000, total_comparisons=200)
print(f"{agent.num_timesteps:,} steps, mean return {evaluate_policy(agent, envs, 100)[0]:.0f}")
