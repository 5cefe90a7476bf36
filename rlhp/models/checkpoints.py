"""A round's policy, optimiser and reward in one safetensors file that describes itself."""

import hashlib
import json
import logging
from collections.abc import Container, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import ConstantSchedule
from torch import Tensor

from rlhp.agents import spec
from rlhp.agents.custom import load_weights, make_algorithm
from rlhp.agents.evaluation import Policy
from rlhp.agents.policies import NormalizedPolicy, as_sb3_sees, policy_kwargs
from rlhp.agents.sac_policy import NormalizedSACPolicy
from rlhp.agents.views import AgentView, viewed
from rlhp.config.derived import agent_settings
from rlhp.config.rules import agent_section, is_python_object
from rlhp.config.schema import Config, RewardSettings
from rlhp.envs import spaces
from rlhp.errors import InputError, RlhpError
from rlhp.exchange import archives
from rlhp.interfaces import MakeAgent, MakeRewardModel
from rlhp.rewards.base import RewardNet
from rlhp.rewards.kinds import make_reward
from rlhp.storage import files
from rlhp.storage.folder import RunFolder
from rlhp.storage.upgrades import checkpoints as older
from rlhp.types import prefixed, under

FORMAT = 3
KEPT = 3
MILESTONES = 8  # earlier rounds, whose policy alone is kept for comparing
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    tensors: dict[str, Tensor]  # named policy/..., optimizer/..., reward/... and so on
    about: dict[str, Any]  # what is needed to build the networks

    @classmethod
    def of(
        cls, env_spaces: tuple[spaces.Space, spaces.Space], config: Config, state: Mapping[str, Tensor], **more: Any
    ) -> Self:
        tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in state.items()}
        # Weights may share their memory, which safetensors refuses. A replay buffer does not, and is large.
        tensors |= {name: tensor.clone() for name, tensor in tensors.items() if not name.startswith("replay/")}
        about = {
            "format": FORMAT,
            "spaces": [spaces.to_json(space) for space in env_spaces],
            "net_arch": agent_settings(config).net_arch,
            "activation": config.ppo.activation if agent_section(config) == "ppo" else "relu",
            "reward": config.reward.model_dump(),
        }
        return cls(tensors, about | more)

    @classmethod
    def read(cls, path: Path) -> Self:
        with archives.reading(path):
            archives.require_size(path, path.stat().st_size)
            with safetensors.safe_open(path, "pt") as file:
                names, metadata = file.keys(), file.metadata()
                saved = cls({name: file.get_tensor(name).clone() for name in names}, json.loads(metadata["rlhp"]))
            if saved.about["format"] > FORMAT:
                raise InputError(f"{path} was written by a newer rlhp. Upgrade rlhp to read it.")
            if saved.checksum() != metadata["checksum"]:
                raise ValueError("its checksum does not match")
            # Each must be within its limits.
            Config(agent=saved.agent, ppo={"net_arch": saved.about["net_arch"]}, reward=saved.about["reward"])
            return saved if saved.about["format"] == FORMAT else saved._upgraded()

    def _upgraded(self) -> Self:
        tensors = self.tensors
        if self.reward_settings.kind == "random_features" and (reward := self.part("reward")):
            tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith("reward/")}
            arrays = older.default_reward({name: tensor.numpy() for name, tensor in reward.items()})
            tensors |= prefixed("reward", {name: torch.tensor(array) for name, array in arrays.items()})
        return type(self)(tensors, older.about(self.about) | {"format": FORMAT})

    def write(self, path: Path) -> None:
        metadata = {"rlhp": json.dumps(self.about), "checksum": self.checksum()}
        files.write(path, safetensors.torch.save(self.tensors, metadata))

    def checksum(self) -> str:
        """safetensors checks only its header."""
        content = hashlib.blake2b(json.dumps(self.about, sort_keys=True).encode(), digest_size=16)
        for name, tensor in sorted(self.tensors.items()):
            content.update(name.encode())
            if tensor.numel():  # an empty one may have a stride that `view` refuses
                content.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
        return content.hexdigest()

    def only(self, name: str) -> "Checkpoint":
        return Checkpoint(prefixed(name, self.part(name)), self.about)

    def part(self, name: str) -> dict[str, Tensor]:
        return under(name, self.tensors)

    @property
    def spaces(self) -> tuple[spaces.Space, spaces.Space]:
        observations, actions = self.about["spaces"]
        return spaces.from_json(observations), spaces.from_json(actions)

    @property
    def view(self) -> AgentView:
        return AgentView(*self.spaces, preprocess=self.about.get("preprocess", False))

    def to_go_on_with(self, config: Config) -> dict[str, Tensor]:
        """A replay buffer cannot be paid by terms that were not recorded with its steps."""
        has_terms = self.reward_settings.terms == config.reward.terms
        return {name: one for name, one in self.tensors.items() if has_terms or not name.startswith("replay/")}

    def require_same_agent(self, config: Config) -> None:
        layers = agent_settings(config).net_arch
        if not is_python_object(self.agent) and layers != self.about["net_arch"]:
            raise InputError(
                f"This run's agent was trained with {self.agent}.net_arch = {self.about['net_arch']}, so it cannot go "
                f"on with {layers}. Set it back in the run's config.toml."
            )

    @property
    def agent(self) -> str:
        return self.about.get("agent", "ppo")

    @property
    def needs_agent(self) -> bool:
        """Whether only the user's own code can build the policy."""
        return is_python_object(self.agent) and not self.about.get("agent_spec")

    def own_algorithm(self, agent: MakeAgent | None = None) -> BaseAlgorithm:
        """A user's, with its trained policy."""
        weights = self.part("policy")
        if self.needs_agent and agent is None:
            raise InputError(
                f"The policy of this {self.agent} has parts of its author's own, whose code is not stored. "
                "In Python, pass it again as agent=, to rlhp.load_policy or rlhp.evaluate."
            )
        if agent:
            with torch.random.fork_rng(devices=[]):
                model = make_algorithm(agent, spec.spaces_only(self.view.spaces))
        else:
            with archives.reading(f"The description of this {self.agent}"):
                model = spec.rebuild(
                    self.about["agent_spec"], self.view.spaces, values=sum(map(Tensor.numel, weights.values()))
                )
        load_weights(model.policy, weights)
        return model

    def policy(self, agent: MakeAgent | None = None) -> Policy:
        if is_python_object(self.agent):
            return viewed(self.own_algorithm(agent).policy, self.view)
        if agent:
            raise InputError(f"This was trained as the built-in {self.agent}. Leave agent= out.")
        with torch.random.fork_rng(devices=[]):  # loading must not disturb the caller's random numbers
            kwargs = policy_kwargs(view := self.view, self.about["net_arch"], self.about.get("activation", "relu"))
            observations, actions = view.spaces
            kind = NormalizedSACPolicy if self.agent == "sac" else NormalizedPolicy
            policy = kind(as_sb3_sees(observations), actions, ConstantSchedule(0), **kwargs)
        policy.load_state_dict(self.part("policy"))
        return policy

    @property
    def names(self) -> list[str]:
        """Of the observation's numbers, if they have any."""
        return list(map(str, self.about.get("names", ())))

    @property
    def reward_settings(self) -> RewardSettings:
        return RewardSettings(**self.about["reward"])

    def reward(self, own: MakeRewardModel | None = None) -> RewardNet:
        with torch.random.fork_rng(devices=[]):
            net = make_reward(self.spaces, self.reward_settings, own, seed=0, names=self.names)
        net.load_state_dict(self.part("reward"))
        return net


def _numbers(folder: RunFolder) -> list[int]:
    return sorted(
        (int(path.stem) for path in folder.checkpoints.glob("*.safetensors") if path.stem.isdigit()), reverse=True
    )


def newest(folder: RunFolder, last_round: int) -> tuple[int, Checkpoint | None]:
    """The last round's checkpoint, or failing that the newest that can be read, with its number.

    One just past the last round was never committed. Any further on are newer than a restored database.
    """
    on_disk = _numbers(folder)
    ahead = [number for number in on_disk if number > last_round + 1]
    for number in [number for number in on_disk if number <= last_round] + ahead:
        try:
            saved = Checkpoint.read(folder.checkpoint(number))
        except RlhpError:
            continue
        if number != last_round:
            log.warning("The checkpoint of round %d is missing or damaged. Using round %d's.", last_round, number)
        return number, saved
    if last_round > 1:
        raise RlhpError(
            f"No checkpoint in {folder.checkpoints} can be read. The labels are safe. "
            f"For a new agent from them, first run: rlhp import NEW_RUN {folder.path}"
        )
    if last_round:
        log.warning("The checkpoint of the first round is missing or damaged. That round must be trained again.")
    return 0, None


def is_milestone(number: int, *, last_round: int) -> bool:
    """The first round, and an even spread of the others. They thin out as the run goes on."""
    return number == 1 or number % 2 ** ((last_round - 1) // MILESTONES).bit_length() == 0


def prune(folder: RunFolder, last_round: int, *, shown: Container[int]) -> None:
    for number in folder.kept_rounds():
        if number > last_round or not (number in shown or is_milestone(number, last_round=last_round)):
            folder.agent(number).unlink(missing_ok=True)
    for number in _numbers(folder):
        if not last_round - KEPT < number <= last_round:
            folder.checkpoint(number).unlink(missing_ok=True)
