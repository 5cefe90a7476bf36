"""A policy from a Stable-Baselines3 zip, rebuilt from its JSON and its weights. Nothing in the file is run."""

import base64
import contextlib
import inspect
import io
import json
import pickle
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common import torch_layers
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.utils import ConstantSchedule
from stable_baselines3.dqn.policies import DQNPolicy
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy
from torch import Tensor, nn

from rlhp.agents.extractors import NormalizingExtractor
from rlhp.agents.policies import NormalizedPolicy
from rlhp.agents.views import ViewedActorCritic, ViewedSACPolicy
from rlhp.envs.spaces import Space
from rlhp.envs.validation import beyond_bounds
from rlhp.errors import InputError
from rlhp.exchange import archives, pickles
from rlhp.exchange.pickles import NeedsTrust, as_array, full_name
from rlhp.storage.upgrades.checkpoints import EXTRACTOR_NAMES
from rlhp.types import Observations, tree_map

Weights = dict[str, Tensor]
KNOWN_POLICIES = re.compile(
    r"stable_baselines3\.\w+\.policies|sb3_contrib\.tqc\.policies|imitation\.policies\.base"
    r"|rlhp\.zips|rlhp\.learning\.policy|rlhp\.agents\.(policies|sac_policy|views)"
)
# Each family: its class, the weights that choose an action, and the hidden layers among those.
FAMILIES: dict[str, tuple[type[BasePolicy], str, str]] = {
    "action_net.": (ActorCriticPolicy, "(?!value_net|vf_|mlp_extractor.value_net)", "mlp_extractor.policy_net"),
    "actor.log_std": (SACPolicy, r"actor\.", "actor.latent_pi"),
    "actor.mu.": (TD3Policy, r"actor\.", "actor.mu"),
    "q_net.": (DQNPolicy, r"q_net\.", "q_net.q_net"),
}
SHAPING = (
    *("activation_fn", "features_extractor_class", "features_extractor_kwargs", "share_features_extractor"),
    *("normalize_images", "squash_output", "use_expln", "full_std", "clip_mean"),
)


class NormalisedInside(torch_layers.FlattenExtractor):
    """What imitation's NormalizeFeaturesExtractor computes."""

    def __init__(self, observation_space: Space, **_: Any) -> None:
        super().__init__(observation_space)
        self.normalize: Any = nn.Module()
        self.normalize.register_buffer("running_mean", torch.zeros(self.features_dim))
        self.normalize.register_buffer("running_var", torch.ones(self.features_dim))

    def forward(self, observations: Tensor) -> Tensor:
        return (super().forward(observations) - self.normalize.running_mean) / (
            self.normalize.running_var + 1e-5
        ).sqrt()


@dataclass(frozen=True)
class Zip:
    path: Path
    data: dict[str, Any]
    weights: Weights
    trust: bool

    @classmethod
    def read(cls, path: Path, *, trust: bool) -> Self:
        if not archives.first_bytes(path).startswith(b"PK"):
            raise InputError(f"{path} is not a run, an export or a Stable-Baselines3 zip.")
        with archives.reading(path), archives.open_zip(path, path) as archive:
            if not {"data", "policy.pth"} <= set(archive.namelist()):
                raise InputError(f"{path} is not a Stable-Baselines3 model: it holds no data and policy.pth.")
            packed = archives.read_member(archive, "policy.pth")
            if packed.startswith(b"PK"):
                archives.open_zip(io.BytesIO(packed), path).close()
            try:
                weights = torch.load(io.BytesIO(packed), map_location="cpu", weights_only=True)
            except pickle.UnpicklingError:
                if not trust:
                    raise NeedsTrust(path, "objects in its weights") from None
                weights = torch.load(io.BytesIO(packed), map_location="cpu", weights_only=False)
            archives.require_size(path, sum(tensor.nbytes for tensor in weights.values()))
            return cls(path, dict(json.loads(archives.read_member(archive, "data"))), weights, trust)

    @property
    def had_normaliser(self) -> bool | None:
        """PPO and A2C keep an unnormalised observation only under VecNormalize. The others always keep one, so
        they show it only if the observation that they last saw lies outside its bounds. None if it cannot be told."""
        if any(key.startswith("action_net.") for key in self.weights):
            trained = self.data.get("_last_obs") is not None
            return self.data.get("_last_original_obs") is not None if trained else None
        with archives.reading(self.path):
            space, last = _space(self._value("observation_space")), self.last_observations
        return True if last and beyond_bounds(space, last[0]) and not beyond_bounds(space, last[1]) else None

    @property
    def last_observations(self) -> tuple[Observations, Observations] | None:
        """As the policy saw them, and as the environment gave them: without a normaliser, a step earlier."""
        with contextlib.suppress(Exception):  # they are only a clue
            seen, raw = (self._value(key) for key in ("_last_obs", "_last_original_obs"))
            if seen is not None and raw is not None:
                return tree_map(as_array, seen), tree_map(as_array, raw)
        return None

    def _value(self, key: str, *, really: bool = False) -> Any:
        value = self.data[key]
        if not (isinstance(value, dict) and ":serialized:" in value):
            return value
        pickled = base64.b64decode(value[":serialized:"])
        return (
            pickle.loads(pickled) if really else pickles.load(pickled, self.path, trust=self.trust and "space" in key)
        )

    def policy(self) -> BasePolicy:
        with archives.reading(self.path), torch.random.fork_rng(devices=[]):
            if self.data["policy_class"].get("__module__", "").startswith("sb3_contrib.common.maskable"):
                raise self._needs_masks()
            env_spaces = _space(self._value("observation_space")), _space(self._value("action_space"))
            try:
                return self._rebuilt(env_spaces)
            except NeedsTrust:
                if not self.trust:
                    raise
            if (here := str(Path.cwd())) not in sys.path:
                sys.path.append(here)  # its author's own classes, as a script would find them
            try:
                kind, kwargs = self._value("policy_class", really=True), self._value("policy_kwargs", really=True)
            except ImportError as error:
                raise InputError(
                    f"{self.path} needs the module {error.name}. Install it, or run from the folder that holds it."
                ) from None
            kwargs = {key: value for key, value in kwargs.items() if key not in ("device", "sde_net_arch")}
            if self.data.get("use_sde"):
                kwargs["use_sde"] = True
            schedule = [ConstantSchedule(0)] if "n_delta" not in self.data else []  # ARS's policies take none
            if "action_masks" in inspect.signature(kind.predict).parameters:  # a subclass of its author's
                raise self._needs_masks()
            policy = kind(*env_spaces, *schedule, **kwargs)
            layered = "action_net.0.weight" in policy.state_dict()  # ARS's one layer once had no number
            renamed = {re.sub(r"^action_net\.(?=\D)", "action_net.0.", key): one for key, one in self.weights.items()}
            policy.load_state_dict(renamed if layered else self.weights)
            return policy

    def _needs_masks(self) -> InputError:
        return InputError(
            f"{self.path} is a MaskablePPO, which makes illegal moves without its action masks, and rlhp has none to "
            "give it. Score it with sb3_contrib.common.maskable.evaluation.evaluate_policy."
        )

    def _rebuilt(self, env_spaces: tuple[Space, Space]) -> BasePolicy:
        """Layer sizes come from the weights, since old files describe them in forms that SB3 has dropped."""
        module = self.data["policy_class"].get("__module__", "")
        family = next(
            (FAMILIES[start] for start in FAMILIES if any(key.startswith(start) for key in self.weights)), None
        )
        if not KNOWN_POLICIES.fullmatch(module) or family is None:
            raise NeedsTrust(self.path, f"a policy class from {module}")
        kind, acting, trunk = family
        weights = _unshared(self.weights)
        sizes = [len(weights[key]) for key in _layers(weights, trunk)][: -1 if kind in (TD3Policy, DQNPolicy) else None]
        stored = self._value("policy_kwargs") or {}
        kwargs = {key: self._known(stored[key]) for key in SHAPING if stored.get(key) is not None}
        if not module.startswith("rlhp."):
            kwargs.setdefault("features_extractor_class", _usual_extractor(env_spaces[0], weights))
        kwargs["use_sde"] = bool(self.data.get("use_sde"))
        kwargs["net_arch"] = sizes if kind is DQNPolicy else {"pi": sizes, "vf": [1], "qf": [1]}
        if "actor.mu.weight" in weights:
            kwargs["clip_mean"] = 0.0
        accepted = inspect.signature(kind).parameters
        kwargs = {key: kwargs[key] for key in kwargs if key in accepted}
        if module.startswith("rlhp."):
            ppos = ViewedActorCritic if module == ViewedActorCritic.__module__ else NormalizedPolicy
            kind = ViewedSACPolicy if kind is SACPolicy else ppos
            kwargs["env_spaces"] = tuple(map(_space, stored.get("env_spaces", ())))
            kwargs["preprocess"] = bool(stored.get("preprocess"))
        policy = kind(*env_spaces, ConstantSchedule(0), **kwargs)

        for key in list(weights):  # older files name the one shared extractor once
            if key.startswith("features_extractor."):
                weights.setdefault(f"pi_{key}", weights[key])
        used = {
            key: value
            for key, value in weights.items()
            if re.match(acting, key) and not key.endswith("normalize.count")
        }
        odd = set(used) ^ {key for key in policy.state_dict() if re.match(acting, key)}
        if odd:
            raise NeedsTrust(self.path, f"a network with other parts than SB3's own ({min(odd)})")
        policy.load_state_dict(used, strict=False)
        return policy

    def _known(self, value: Any) -> Any:
        """Our own class in place of each record that names one."""
        if isinstance(value, dict):
            return {key: self._known(one) for key, one in value.items() if key != "normalize_class"}
        if not isinstance(value, type):
            return value
        ours = dict.fromkeys((NormalizingExtractor.__name__, *EXTRACTOR_NAMES), NormalizingExtractor)
        known = {"NormalizeFeaturesExtractor": NormalisedInside} | ours | vars(torch_layers)
        found = (vars(nn.modules.activation) if value.__module__.startswith("torch.") else known).get(value.__name__)
        if not (isinstance(found, type) and issubclass(found, nn.Module)):
            raise NeedsTrust(self.path, full_name(value))
        return found


def _layers(weights: Weights, trunk: str) -> list[str]:
    found = (re.fullmatch(rf"{trunk}\.(\d+)\.weight", key) for key in weights)
    return [match[0] for match in sorted(filter(None, found), key=lambda match: int(match[1]))]


def _unshared(weights: Weights) -> Weights:
    """Before SB3 1.8 the actor and the critic could share layers. Those become the actor's first."""
    shared = 2 * len(_layers(weights, "mlp_extractor.shared_net"))

    def renamed(match: re.Match[str]) -> str:
        return f"mlp_extractor.policy_net.{int(match[2]) + shared * (match[1] == 'policy')}"

    return {
        re.sub(r"^mlp_extractor\.(shared|policy)_net\.(\d+)", renamed, key): value for key, value in weights.items()
    }


def _usual_extractor(space: Space, weights: Mapping[str, Tensor]) -> type:
    if isinstance(space, spaces.Dict):
        return torch_layers.CombinedExtractor
    return torch_layers.NatureCNN if any(".cnn." in key for key in weights) else torch_layers.FlattenExtractor


def _space(stored: Any) -> Space:
    """Gymnasium's space for a pickled one of any age."""
    if isinstance(stored, spaces.Space):
        return stored
    match type(stored).__name__:
        case "Box":
            low, high = as_array(stored.low), as_array(stored.high)
            return spaces.Box(low.copy(), high.copy(), dtype=pickles.as_dtype(stored.dtype).type)
        case "Discrete":
            return spaces.Discrete(int(as_array(stored.n)), start=int(as_array(getattr(stored, "start", 0))))
        case "MultiDiscrete":
            start = np.array(as_array(stored.start)) if hasattr(stored, "start") else None
            return spaces.MultiDiscrete(np.array(as_array(stored.nvec)), start=start)
        case "MultiBinary":
            return spaces.MultiBinary(as_array(stored.n).tolist())
        case "Dict":
            return spaces.Dict([(key, _space(part)) for key, part in stored.spaces.items()])
    raise InputError(f"The model has a {type(stored).__name__} space, which rlhp does not take.")
