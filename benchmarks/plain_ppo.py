"""Plain Stable-Baselines3 PPO with the settings in a run's config.toml, and nothing of rlhp. Used by speed.py."""

import sys
import tomllib
from pathlib import Path

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

config = tomllib.loads(Path(sys.argv[1]).read_text())
settings = config["ppo"]
network = {
    "net_arch": settings.pop("net_arch"),
    "log_std_init": settings.pop("log_std_init"),
    "activation_fn": torch.nn.ReLU,
    "optimizer_kwargs": {"eps": 1e-5, "fused": True},
}
for ours in ("stagger", "rewind"):
    del settings[ours]
rate = settings.pop("learning_rate")
env = make_vec_env(config["env"], settings.pop("n_envs"), seed=config["seed"])
torch.set_num_threads(1)
PPO(
    "MlpPolicy",
    env,
    lambda left: rate * left,
    policy_kwargs=network,
    seed=config["seed"],
    **settings | {"device": "cpu"},
).learn(config["steps"])
