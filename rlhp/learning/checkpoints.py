"""A round's policy, optimiser and reward in one safetensors file that describes itself."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from stable_baselines3.common.utils import ConstantSchedule
from torch import Tensor

from rlhp.config import Config, PpoSettings, RewardSettings
from rlhp.envs import spaces
from rlhp.errors import RlhpError, describe
from rlhp.learning.policy import Policy, policy_kwargs
from rlhp.learning.reward import RewardNet
from rlhp.storage import files
from rlhp.storage.folder import RunFolder

KEPT = 3


@dataclass(frozen=True)
class Checkpoint:
    tensors: dict[str, Tensor]  # named policy/..., optimizer/... and reward/...
    about: dict[str, Any]  # what is needed to build the networks

    @classmethod
    def of(
        cls, both: tuple[spaces.Space, spaces.Space], config: Config, policy: Policy | None, reward: RewardNet | None
    ) -> Self:
        states = {"reward": reward.state_dict() if reward else {}, "policy": policy.state_dict() if policy else {}}
        for index, state in policy.optimizer.state_dict()["state"].items() if policy else ():
            states[f"optimizer/{index}"] = state
        tensors = {
            f"{part}/{name}": tensor.detach().cpu().clone()
            for part, state in states.items()
            for name, tensor in state.items()
        }
        about = {
            "spaces": [spaces.to_json(space) for space in both],
            "net_arch": config.ppo.net_arch,
            "reward": config.reward.model_dump(),
        }
        return cls(tensors, about)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with safetensors.safe_open(path, "pt") as file:
                names = file.keys()
                return cls({name: file.get_tensor(name) for name in names}, json.loads(file.metadata()["rlhp"]))
        except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise RlhpError(f"Cannot read {path}: {describe(error)}") from error

    def write(self, path: Path) -> None:
        files.write(path, safetensors.torch.save(self.tensors, {"rlhp": json.dumps(self.about)}))

    def part(self, name: str) -> dict[str, Tensor]:
        prefix = f"{name}/"
        return {key.removeprefix(prefix): value for key, value in self.tensors.items() if key.startswith(prefix)}

    @property
    def spaces(self) -> tuple[spaces.Space, spaces.Space]:
        observations, actions = self.about["spaces"]
        return spaces.from_json(observations), spaces.from_json(actions)

    def restore(self, policy: Policy) -> None:
        """Put the weights and the optimiser's state into a policy that is to train on."""
        policy.load_state_dict(self.part("policy"))
        optimizer = policy.optimizer.state_dict()
        states = {index: self.part(f"optimizer/{index}") for index in optimizer["param_groups"][0]["params"]}
        policy.optimizer.load_state_dict(optimizer | {"state": {key: state for key, state in states.items() if state}})

    def policy(self) -> Policy:
        with torch.random.fork_rng(devices=[]):  # loading must not disturb the caller's random numbers
            policy = Policy(
                *self.spaces, ConstantSchedule(0), **policy_kwargs(PpoSettings(net_arch=self.about["net_arch"]))
            )
        policy.load_state_dict(self.part("policy"))
        return policy

    def reward(self) -> RewardNet | None:
        if not (state := self.part("reward")):
            return None
        net = RewardNet(self.spaces, RewardSettings(**self.about["reward"]), seed=0)
        net.load_state_dict(state)
        return net


def prune(folder: RunFolder, newest: int) -> None:
    """Keep the newest few, and nothing that a crash left behind."""
    kept = {folder.checkpoint(number) for number in range(newest - KEPT + 1, newest + 1)}
    for path in folder.checkpoints.glob("*.safetensors"):
        if path not in kept and (path.stem.isdigit() or path.name.startswith(files.PARTIAL)):
            path.unlink(missing_ok=True)
