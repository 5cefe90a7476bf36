"""A user's reward model, held to its protocol: a slip is named where it happens, and spoils nothing that is stored."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlhp.errors import InputError, RlhpError, describe
from rlhp.interfaces import RewardModel
from rlhp.types import Comparison, Observations, prefixed, transitions, tree_map, under

SAVE_ALL = "Put all that predict needs in state_dict: in a torch Module, as parameters or with register_buffer."


class StateMismatch(InputError):
    """A saved state that the model no longer takes."""


class CheckedModel:
    def __init__(self, make_model: Callable[[], RewardModel]) -> None:
        self._make_model, self._model = make_model, make_model()
        self._name = type(self._model).__name__
        self._verified = False

    def _set_training(self, training: bool) -> None:
        if isinstance(self._model, nn.Module):
            self._model.train(training)

    def fit(self, comparisons: Sequence[Comparison]) -> None:
        self._set_training(True)
        self._model.fit(copy.deepcopy(comparisons))
        self._set_training(False)
        if not self._verified:
            self._verify(transitions(comparisons[0].left))
            self._verified = True

    def _verify(self, steps: tuple[Observations, np.ndarray, Observations]) -> None:
        """Now, and not on the day that someone loads another reward than the one that the agent learned from."""
        with torch.random.fork_rng(devices=[]):
            rewards, twin = self.predict(*steps), CheckedModel(self._make_model)
            twin.load_state_dict(self.state_dict())
            try:
                reloaded = twin.predict(*steps)
            except Exception as error:
                raise InputError(
                    f"{self._name}.predict fails once it is saved and loaded ({describe(error)}). {SAVE_ALL}"
                ) from error
            if not np.allclose(self.predict(*steps), rewards, rtol=1e-4, atol=1e-6):
                raise InputError(
                    f"{self._name}.predict gives other rewards each time. It must be a pure function, with no noise."
                )
            if not np.allclose(reloaded, rewards, rtol=1e-4, atol=1e-6):
                raise InputError(
                    f"{self._name} predicts otherwise once it is saved and loaded, so a resumed run or an export would "
                    f"hold another reward. Every label is kept. {SAVE_ALL}"
                )

    def predict(self, observations: Observations, actions: np.ndarray, next_observations: Observations) -> np.ndarray:
        """(members, N)"""
        with torch.no_grad():
            given = self._model.predict(
                *(tree_map(np.array, one) for one in (observations, actions, next_observations))
            )
        count = len(actions)
        try:
            rewards = np.array(given.detach().cpu().double().numpy() if isinstance(given, Tensor) else given, float)
        except (TypeError, ValueError):
            rewards = np.empty(())
        if rewards.ndim not in (1, 2) or rewards.shape[-1] != count or not rewards.size:
            found = f"shape {rewards.shape}" if rewards.ndim else f"one {type(given).__name__}"
            fixes = {(count, 1): " Drop the last axis with .squeeze(-1)."}
            fix = fixes.get(rewards.shape, " Transpose it, with .T." if rewards.shape[:-1] == (count,) else "")
            raise InputError(
                f"{self._name}.predict gave {found} for {count} transitions. It must give shape ({count},), or "
                f"(members, {count}) for an ensemble.{fix}"
            )
        if not np.isfinite(rewards).all():
            raise RlhpError(
                f"{self._name}.predict gave NaN or infinity. Every label and the last good round are kept. "
                "Check its learning rate and the scale of its inputs."
            )
        return rewards.reshape(-1, count)

    def state_dict(self) -> dict[str, Tensor]:
        """Arrays are kept apart from tensors, so that each comes back as it went."""
        state, tensors, arrays = self._model.state_dict(), {}, {}
        if not isinstance(state, Mapping):
            raise InputError(f"{self._name}.state_dict gave a {type(state).__name__}. It must give a dict of arrays.")
        for key, value in state.items():
            if isinstance(value, Tensor):
                tensors[key] = value.detach().cpu().clone()
            elif isinstance(value, np.ndarray | np.number | float | int) and np.asarray(value).dtype.kind in "biuf":
                arrays[key] = torch.from_numpy(np.array(value))
            else:
                raise InputError(
                    f"{self._name}.state_dict has a {type(value).__name__} under {key!r}. A run stores no pickle, so "
                    "each value must be a tensor or an array of numbers."
                )
        return prefixed("tensors", tensors) | prefixed("arrays", arrays)

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        loaded: dict[str, Any] = {key: value.clone() for key, value in under("tensors", state).items()}
        loaded |= {key: value.numpy().copy() for key, value in under("arrays", state).items()}
        try:
            self._model.load_state_dict(loaded)
        except Exception as error:
            raise StateMismatch(f"{self._name} does not take the state that was saved: {describe(error)}") from error
        self._set_training(False)
