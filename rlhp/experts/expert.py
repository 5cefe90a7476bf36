"""Someone else's policy, behind everything that it was trained behind, so that it takes raw observations."""

import functools
import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import spaces as gym_spaces
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.sac.policies import SACPolicy
from torch import nn

from rlhp.agents.plain_actor import PlainActor
from rlhp.agents.policies import ACTIVATIONS, as_sb3_sees
from rlhp.agents.views import ViewedActorCritic
from rlhp.envs import spaces
from rlhp.envs.factory import DEFAULT_EPISODE_STEPS
from rlhp.envs.info import EnvInfo
from rlhp.envs.lookup import usual_time_limit
from rlhp.envs.nesting import pick
from rlhp.envs.recording import batch_of_one
from rlhp.envs.spaces import as_action
from rlhp.errors import InputError
from rlhp.exchange import archives, pickles
from rlhp.experts import zoo
from rlhp.experts.sb3_zips import Zip
from rlhp.storage.clips import spread
from rlhp.types import Observations, tree_map

CLEARLY = 9  # times the squared distance
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Memory:
    """What `predict` carries from one step to the next, for each environment."""

    steps: np.ndarray
    frames: Observations
    policy: Any  # its own state, such as an LSTM's


@dataclass(frozen=True)
class Normalise:
    """A frozen VecNormalize."""

    scales: dict[str | None, tuple[np.ndarray, np.ndarray]]  # each part's mean and standard deviation
    clip: float

    def __call__(self, batch: Observations) -> Observations:
        if isinstance(batch, dict):
            return {key: self._scaled(key, values) for key, values in batch.items()}
        return self._scaled(None, batch)

    def _scaled(self, key: str | None, values: np.ndarray) -> np.ndarray:
        if key not in self.scales:
            return values
        mean, std = self.scales[key]
        return np.clip((values - mean) / std, -self.clip, self.clip).astype(np.float32)


class Expert:
    """In SB3's order: the time feature, then the frozen normaliser, then the frame stack."""

    def __init__(
        self,
        policy: BasePolicy,
        *,
        time_limit: float | None,
        normalise: Normalise | None,
        frames: int,
        gamma: Any = None,
    ) -> None:
        self.gamma = float(gamma) if isinstance(gamma, float) and 0 < gamma < 1 else None
        self._policy, self._time_limit, self._normalise, self._frames = policy, time_limit, normalise, frames
        taken = policy.observation_space, policy.action_space
        self._taken, self.action_space = policy.view.env_spaces if isinstance(policy, ViewedActorCritic) else taken
        self.observation_space = _raw_space(self._taken, timed=time_limit is not None, frames=frames)
        self._calls_without_state = 0

    def predict(
        self,
        observation: Observations,
        state: Memory | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, Memory | None]:
        """As in Stable-Baselines3. Pass the returned state back in, and None at an episode's start."""
        if isinstance(self.observation_space, gym_spaces.Dict):
            observation = pick(observation, self.observation_space.spaces)
        key, part = next(iter(spaces.parts(self.observation_space).items()))
        single = np.ndim(observation if key is None else observation[key]) == len(part.shape or ())
        batch = batch_of_one(observation) if single else tree_map(np.asarray, observation)
        count = len(batch if key is None else batch[key])
        starting = np.broadcast_to(state is None or (False if episode_start is None else episode_start), count).astype(
            bool
        )
        steps = np.where(starting, 0, state.steps if state else 0)
        if self._time_limit is not None:
            batch = _with_time(batch, 1 - steps / self._time_limit)
        if self._normalise:
            batch = self._normalise(batch)
        if self._frames > 1:
            batch = _stacked(self._taken, state.frames if state else None, batch, starting, self._frames)
        actions, inner = self._policy.predict(batch, state.policy if state else None, starting, deterministic)
        actions = as_action(self.action_space, actions)
        remembers = self._time_limit is not None or self._frames > 1 or inner is not None
        self._calls_without_state = self._calls_without_state + 1 if state is None and remembers else 0
        if self._calls_without_state == 10:
            log.warning("This expert remembers its episode. Call it as: action, state = policy.predict(obs, state)")
        return actions[0] if single else actions, Memory(steps + 1, batch, inner) if remembers else None

    def plain_actor(self) -> PlainActor | None:
        """None unless it is PPO's or SAC's MLP on one vector. A time feature is held at the middle of an episode."""
        policy: Any = self._policy
        squashed, activation = (
            isinstance(policy, SACPolicy),
            getattr(policy, "activation_fn", type(None)).__name__.lower(),
        )
        actor = policy.actor if squashed else policy
        is_mlp = type(policy) in (ActorCriticPolicy, SACPolicy) and type(actor.features_extractor) is FlattenExtractor
        is_vector = isinstance(self._taken, gym_spaces.Box) and len(self._taken.shape) == 1 and self._frames == 1
        if not (is_mlp and is_vector and activation in ACTIVATIONS) or policy.squash_output != squashed:
            return None
        modules = (
            (*actor.latent_pi, *actor.mu.modules()) if squashed else (*actor.mlp_extractor.policy_net, actor.action_net)
        )
        (weight, bias), *others = (
            (one.weight.detach(), one.bias.detach()) for one in modules if isinstance(one, nn.Linear)
        )
        if self._normalise:
            mean, std = (torch.tensor(one).float() for one in self._normalise.scales[None])
            weight, bias = weight / std, bias - weight @ (mean / std)
        if self._time_limit is not None:
            weight, bias = weight[:, :-1], bias + weight[:, -1] * (0.5 if np.isfinite(self._time_limit) else 1)
        log_std = None if squashed or policy.use_sde else getattr(policy, "log_std", None)
        return PlainActor([(weight, bias), *others], activation, squashed, log_std) if others else None


def _with_time(batch: Observations, left: np.ndarray) -> Observations:
    if isinstance(batch, dict):
        return batch | {"observation": _with_time(batch["observation"], left)}
    return np.concatenate([batch, left[:, None].astype(np.float32)], axis=1)


def _stacked(space: Any, before: Observations, batch: Observations, starting: np.ndarray, frames: int) -> Observations:
    """As VecFrameStack does: oldest first, along the channels or the last axis, with zeros before the start."""
    if isinstance(batch, dict):
        return {key: _stacked(space[key], before and before[key], batch[key], starting, frames) for key in batch}
    axis = 1 if is_image_space(space) and (batch.shape[1] * frames, *batch.shape[2:]) == space.shape else -1
    newer = [np.zeros_like(batch)] * (frames - 1) if before is None else np.split(before, frames, axis)[1:]
    older = np.concatenate(newer, axis)
    older[starting] = 0
    return np.concatenate([older, batch], axis)


def _raw_space(space: spaces.Space, *, timed: bool, frames: int) -> spaces.Space:
    if isinstance(space, gym_spaces.Dict):
        return gym_spaces.Dict(
            {key: _raw_space(part, timed=timed and key == "observation", frames=frames) for key, part in space.items()}
        )
    if not isinstance(space, gym_spaces.Box) or (frames == 1 and not timed):
        return space
    if is_image_space(space):  # stored with its channels first
        return gym_spaces.Box(0, 255, (*space.shape[1:], space.shape[0] // frames), np.uint8)
    return gym_spaces.Box(-np.inf, np.inf, (*space.shape[:-1], max(space.shape[-1] // frames - timed, 0)))


def load_expert(files: zoo.ExpertFiles, *, trust: bool, env: tuple[str, EnvInfo] | None = None) -> Expert:
    """With `env`, it is checked against that environment, and counts time by its limit."""
    saved = Zip.read(files.model, trust=trust)
    policy, time_limit = saved.policy(), None
    if (timing := files.time_feature) is not None:
        own = env[1].episode_steps if env else usual_time_limit(files.env or "")
        time_limit = np.inf if timing.get("test_mode") else own or timing.get("max_steps", DEFAULT_EPISODE_STEPS)
    needed = saved.had_normaliser if files.normalises is None else files.normalises
    normalise = None
    if files.normaliser and needed is not False:
        read = _read_normaliser if needed else functools.partial(_normaliser_if_its_own, saved)
        normalise = read(files, policy.observation_space, trust)
    expert = Expert(
        policy, time_limit=time_limit, normalise=normalise, frames=files.frames, gamma=saved.data.get("gamma")
    )
    if env:
        _require_fit(expert, files, *env)
    if needed and not files.normaliser:
        says = "Its config.yml says" if files.normalises else "The zip shows"
        raise InputError(
            f"{files.model} lacks its normaliser, and would play badly. {says} that it was trained under "
            "VecNormalize: put its vecnormalize.pkl or vec_normalize.pkl beside it. If only rewards were "
            "normalised, say `normalize: false` in a config.yml there."
        )
    return expert


def _normaliser_if_its_own(saved: Zip, files: zoo.ExpertFiles, space: spaces.Space, trust: bool) -> Normalise | None:
    """The one beside a zip may be another's. The last observation that the zip trained on tells."""
    alone = len(list(files.model.parent.glob("*.zip"))) == 1
    try:
        normalise = _read_normaliser(files, space, trust)
    except InputError:
        if alone:
            raise
        return None
    if normalise and files.frames == 1 and (last := saved.last_observations):
        seen, raw, scaled = (spread("", one) for one in (*last, normalise(last[1])))
        with_it, without = (sum(np.square(one[key] - seen[key]).sum() for key in seen) for one in (scaled, raw))
        if max(with_it, without) > CLEARLY * min(with_it, without):
            return normalise if with_it < without else None
    if alone or normalise is None:
        return normalise
    raise InputError(
        f"It is not clear whether {files.model.name} was trained under {files.normaliser}. "
        "Say `normalize: true` or `normalize: false` in a config.yml beside it."
    )


def _read_normaliser(files: zoo.ExpertFiles, space: spaces.Space, trust: bool) -> Normalise | None:
    path = files.normaliser
    assert path is not None
    with archives.reading(path):
        stored = vars(pickles.load(archives.read_bytes(path), path, trust=trust))
        if not stored["norm_obs"]:
            return None
        clip, epsilon = (float(pickles.as_array(stored[key])) for key in ("clip_obs", "epsilon"))
        statistics = stored["obs_rms"] if isinstance(stored["obs_rms"], dict) else {None: stored["obs_rms"]}
        scales = {
            key: (pickles.as_array(one.mean), np.sqrt(pickles.as_array(one.var) + epsilon))
            for key, one in statistics.items()
        }
        for key, (mean, _) in scales.items():
            if mean.size * files.frames != gym_spaces.flatdim(spaces.parts(space)[key]):
                raise InputError(f"{path} is for {mean.size} features, so it is not {files.model.name}'s normaliser.")

    return Normalise(scales, clip)


def _require_fit(expert: Expert, files: zoo.ExpertFiles, name: str, env_info: EnvInfo) -> None:
    ours: Any = expert.observation_space
    theirs = env_info.observation_space
    one_more = len(theirs.shape or ()) == 1 and ours.shape == ((theirs.shape or (0,))[0] + 1,)
    if one_more and isinstance(ours, gym_spaces.Box) and (ours.low[-1], ours.high[-1]) == (0, 1):
        raise InputError(
            f"{files.model.name} takes {ours.shape[0]} observation features but {name} has {ours.shape[0] - 1}. "
            "The last looks like a time feature: give the expert's whole folder, with the config.yml that says "
            "`env_wrapper: sb3_contrib.common.wrappers.TimeFeatureWrapper`."
        )
    spaces.require_same(
        (as_sb3_sees(ours), expert.action_space),
        (as_sb3_sees(theirs), env_info.action_space),
        owner="The expert",
        name=name,
    )
    if problem := spaces.other_range(expert.action_space, env_info.action_space, owner="The expert", name=name):
        raise InputError(problem)
