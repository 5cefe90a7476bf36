"""An off-policy algorithm's replay buffer, kept in step with a reward that changes."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from torch import Tensor

from rlhp.agents.policies import channels_first, transposed_in
from rlhp.agents.vec_env import Transition
from rlhp.agents.views import AgentView
from rlhp.envs.spaces import as_action, parts
from rlhp.types import (
    Clip,
    Observations,
    RewardFunction,
    concatenate,
    prefixed,
    terminations,
    transitions,
    tree_index,
    under,
)

MOST_SAVED_BYTES = 32 * 10**6  # of the newest steps, in each checkpoint
STEPS_AT_ONCE, BYTES_AT_ONCE = 4096, 2**24
FIELDS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")


class RelabelledBuffer:
    """SB3 stores (rows, n_envs, ...), with images' channels first and continuous actions scaled to [-1, 1]."""

    def __init__(self, model: OffPolicyAlgorithm, view: AgentView, terms: int) -> None:
        self._buffer = cast(Any, model.replay_buffer)
        self._terms = np.zeros((*self._buffer.rewards.shape, terms), np.float32)
        self._policy, self._parts, self._action_space = model.policy, parts(view.spaces[0]), view.spaces[1]
        self._view, self._transposed = view, transposed_in(view.spaces[0])
        self._row_bytes = sum(array[0].nbytes for array in self._arrays().values())

    def _arrays(self) -> dict[str, np.ndarray]:
        found: dict[str, np.ndarray] = {}
        for name in FIELDS:
            field = getattr(self._buffer, name)
            found |= prefixed(name, field) if isinstance(field, dict) else {name: field}
        return found | ({"terms": self._terms} if self._terms.size else {})

    def note_terms(self, step: Transition) -> None:
        """Of the step that is about to be added."""
        self._terms[self._buffer.pos] = step.terms

    def add(self, step: Transition) -> None:
        """A step that the algorithm did not take. A learned reward comes with the next `relabel`."""
        continuous = isinstance(self._action_space, spaces.Box)
        actions = self._policy.scale_action(step.actions) if continuous else self._view.unact(step.actions)
        before, after = map(self._as_stored, (step.observations, step.next_observations))
        self.note_terms(step)
        self._buffer.add(before, after, actions, step.rewards, step.dones, step.infos)

    def add_episodes(self, episodes: Sequence[Clip], terms: np.ndarray) -> None:
        """Laid end to end and dealt out, a stretch to each environment. They take half of the buffer at most."""
        n_envs = self._buffer.n_envs
        before, actions, after = map(concatenate, zip(*map(transitions, episodes), strict=True))
        terminated = np.concatenate(list(map(terminations, episodes)))
        dones = np.isin(np.arange(1, len(actions) + 1), np.cumsum(list(map(len, episodes))))
        rows = min(len(actions) // n_envs, self._buffer.buffer_size // 2)
        self.cut()
        for at in np.arange(len(actions) - rows * n_envs, len(actions)).reshape(n_envs, rows).T:
            infos = [{"TimeLimit.truncated": one} for one in dones[at] & ~terminated[at]]
            self.add(
                Transition(
                    tree_index(before, at),
                    actions[at],
                    tree_index(after, at),
                    np.zeros(n_envs),
                    dones[at],
                    infos,
                    terms[at],
                )
            )
        self.cut()

    def reward_size(self) -> float:
        """The root mean square."""
        rewards = self._buffer.rewards[: self._buffer.size()]
        return float(np.sqrt(np.square(rewards, dtype=float).mean())) if rewards.size else 0

    def cut(self) -> None:
        """The environments are about to be reset, so an n-step return must not run on from the newest row."""
        buffer, newest = self._buffer, self._buffer.pos - 1
        if buffer.size():
            buffer.timeouts[newest, buffer.dones[newest] == 0] = 1

    def relabel(self, reward: RewardFunction) -> None:
        buffer, space = self._buffer, self._action_space
        together = max(min(STEPS_AT_ONCE // buffer.n_envs, BYTES_AT_ONCE // self._row_bytes), 1)
        for first in range(0, buffer.size(), together):
            rows = slice(first, min(first + together, buffer.size()))
            before, after = (
                self._raw(tree_index(one, rows)) for one in (buffer.observations, buffer.next_observations)
            )
            actions = buffer.actions[rows].reshape(-1, *(space.shape or ()))
            if isinstance(space, spaces.Box):
                actions = self._policy.unscale_action(actions)
            executed = self._view.act(as_action(space, actions))
            terminated = (buffer.dones[rows] > buffer.timeouts[rows]).ravel()
            terms = self._terms[rows].reshape(len(terminated), self._terms.shape[2])
            buffer.rewards[rows] = reward(before, executed, after, terminated, terms).reshape(-1, buffer.n_envs)

    def _as_stored(self, observations: Observations) -> Observations:
        return channels_first(self._view.observe(observations), self._transposed)

    def _raw(self, stored: Observations) -> Observations:
        """(rows * n_envs, ...), as the environment gave them."""
        raw = {}
        for key, part in self._parts.items():
            array = stored if key is None else stored[key]
            array = array.transpose(0, 1, 3, 4, 2) if key in self._transposed else array
            raw[key] = array.reshape(-1, *(part.shape or ())).astype(part.dtype, copy=False)
        return self._view.unobserve(raw.get(None, raw))

    def state_dict(self) -> dict[str, Tensor]:
        """Oldest first. Views, unless they cross the buffer's seam."""
        buffer = self._buffer
        first = buffer.pos - min(buffer.size(), MOST_SAVED_BYTES // self._row_bytes)
        rows = slice(first, buffer.pos) if first >= 0 else np.arange(first, buffer.pos)
        return {name: torch.from_numpy(array[rows]) for name, array in self._arrays().items()}

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        """Row by row, since a buffer of the user's own may keep more than the arrays."""
        if not (arrays := {name: tensor.numpy() for name, tensor in tensors.items()}):
            return
        *fields, timeouts = (arrays[name] if name in arrays else under(name, arrays) for name in FIELDS)
        for row, cut_off in enumerate(timeouts):
            self._terms[self._buffer.pos] = arrays["terms"][row] if self._terms.size else 0
            infos = [{"TimeLimit.truncated": one} for one in cut_off]
            self._buffer.add(*(tree_index(field, row) for field in fields), infos)
