"""Any Stable-Baselines3 algorithm as the learner, with its own settings and schedules."""

import contextlib
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.save_util import recursive_getattr
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecEnv, VecTransposeImage
from torch import Tensor

from rlhp.agents.collector import Collector
from rlhp.agents.evaluation import Policy
from rlhp.agents.learner import Learner
from rlhp.agents.spec import spec_of
from rlhp.agents.state import optimizer_state, with_optimizer_state
from rlhp.agents.vec_env import through
from rlhp.agents.views import AgentView, viewed
from rlhp.errors import InputError, describe
from rlhp.interfaces import MakeAgent
from rlhp.types import prefixed, under

FEWEST_STEPS = 256  # between two looks at the run, which would else take longer than the training


def make_algorithm(agent: MakeAgent, env: VecEnv) -> BaseAlgorithm:
    try:
        model = agent(_policy_name(agent, env), env) if hasattr(agent, "policy_aliases") else agent(env)
    except Exception as error:
        raise InputError(f"The agent could not be made for this environment: {describe(error)}") from error
    if not isinstance(model, BaseAlgorithm):
        raise InputError(f"agent gave a {type(model).__name__}. It must return a Stable-Baselines3 algorithm.")
    if problem := _unsupported(model, env):
        raise InputError(f"This {type(model).__name__} cannot train here: {problem}")
    return model


def _policy_name(algorithm: Any, env: VecEnv) -> str:
    space = env.observation_space
    kind = "MultiInput" if isinstance(space, spaces.Dict) else "Cnn" if is_image_space(space) else "Mlp"
    return next((name for name in algorithm.policy_aliases if name.startswith(kind)), f"{kind}Policy")


def _unsupported(model: BaseAlgorithm, env: VecEnv) -> str | None:
    if (model.env.venv if isinstance(model.env, VecTransposeImage) else model.env) is not env:
        return (
            "it must take the env that it is given, as it is. rlhp could neither save a wrapper such as VecNormalize "
            "nor relabel through it. Wrap the environment with rlhp.Config(wrappers=...), or normalise in the policy."
        )
    if isinstance(getattr(model, "replay_buffer", None), HerReplayBuffer):
        return "HER would pay it the environment's own reward. Leave replay_buffer_class out."
    if getattr(model, "optimize_memory_usage", False):
        return "optimize_memory_usage drops observations that relabeling needs. Leave it out, and lower buffer_size."
    if "action_masks" in inspect.signature(model.predict).parameters:
        return "rlhp explores and films without action masks. Use an algorithm that needs none, such as PPO."
    return None


class _Paused(Exception):
    pass


class _PauseWhen(BaseCallback):
    """Leaves learn() between an update and the next rollout, where nothing is half done."""

    def __init__(self, due: Callable[[], bool]) -> None:
        super().__init__()
        self._due = due

    def _on_rollout_start(self) -> None:
        if self._due():
            raise _Paused

    def _on_step(self) -> bool:
        return True


class CustomLearner(Learner):
    def __init__(self, collector: Collector, agent: MakeAgent, callback: Any) -> None:
        set_random_seed(collector.seed)
        self._view = view = AgentView(*collector.env_info.spaces)
        super().__init__(collector, model := make_algorithm(agent, through(view, collector.env)), view, callback)
        model.set_random_seed(collector.seed)  # a seed of its own would have every session play the same episodes
        self.about = {"agent": f"<{type(model).__name__}>", "agent_spec": spec_of(model, view.spaces)}
        rollout = model.n_envs * (model.n_steps if isinstance(model, OnPolicyAlgorithm) else 1)
        self.rollout_steps = math.ceil(FEWEST_STEPS / rollout) * rollout
        self._as_made = {name: tensor.clone() for name, tensor in self._loose_tensors().items()}

    @property
    def policy(self) -> Policy:
        return viewed(self.model.policy, self._view)

    def _learn_rollout(self, *, until: int, budget: int) -> None:
        """It is asked for all the steps that are left, so that its schedules span the run."""
        pause_at = min(self.steps + self.rollout_steps, until)
        callbacks = [_PauseWhen(lambda: self.steps >= pause_at), self.callback]
        with contextlib.suppress(_Paused):
            self.model.learn(budget - self.steps, callbacks, log_interval=None, reset_num_timesteps=False)  # type: ignore[arg-type]

    def rewind(self, *, steps: int, share: float) -> None:
        """Its schedules go back by themselves as the budget grows."""

    def _loose_tensors(self) -> dict[str, Tensor]:
        """Those outside any network, such as SAC's entropy coefficient."""
        return {name: value for name, value in vars(self.model).items() if isinstance(value, Tensor)}

    def _trained_parts(self) -> dict[str, Any]:
        """Each network and optimiser by the name that it is saved under. Another kind of optimiser starts afresh."""
        named = {}
        for name in self.model.get_parameters():
            part = recursive_getattr(self.model, name)
            named[name if name == "policy" else f"parts/{name}/{type(part).__name__}"] = part
        return named

    def state_dict(self) -> dict[str, Tensor]:
        state = prefixed("replay", self.replay.state_dict()) if self.replay else {}
        for name, part in self._trained_parts().items():
            optimises = isinstance(part, torch.optim.Optimizer)
            state |= prefixed(name, optimizer_state(part.state_dict()) if optimises else part.state_dict())
        # One that training has left alone is a setting, which the user may change before the next session.
        loose = self._loose_tensors().items()
        learned = {name: one for name, one in loose if name in self._as_made and not one.equal(self._as_made[name])}
        return state | prefixed("loose", learned)

    @torch.no_grad()
    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        for name, part in self._trained_parts().items():
            if isinstance(part, torch.optim.Optimizer):
                part.load_state_dict(with_optimizer_state(part.state_dict(), under(name, tensors)))
            else:
                load_weights(part, under(name, tensors))
        for name, tensor in self._loose_tensors().items():
            tensor.copy_(tensors.get(f"loose/{name}", tensor))
        if self.replay:
            self.replay.load_state_dict(under("replay", tensors))


def load_weights(network: torch.nn.Module, tensors: Mapping[str, Tensor]) -> None:
    try:
        network.load_state_dict(tensors)
    except RuntimeError as error:
        raise InputError(
            f"The agent's networks differ from those that were trained: {str(error).splitlines()[1].strip()[:200]}\n"
            "Give them the shape that they had. For a new agent from the same labels, first run: "
            "rlhp import NEW_RUN RUN"
        ) from None
