"""Take a trained policy or reward out of a SOURCE, and evaluate the policy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rlhp.agents.evaluation import Evaluation, Policy
from rlhp.api.scorer import Scorer
from rlhp.commands.playing import evaluate_source
from rlhp.envs import spaces
from rlhp.envs.nesting import flat_batch
from rlhp.envs.terms import term_batch
from rlhp.errors import InputError
from rlhp.interfaces import MakeAgent, MakeRewardModel
from rlhp.models.checkpoints import Checkpoint
from rlhp.models.sources import RlhpSource, open_source
from rlhp.teaching import own_parts
from rlhp.types import Observations, PathLike


class Reward:
    """A learned reward, with its normalisation."""

    def __init__(self, saved: Checkpoint, reward_model: MakeRewardModel | None) -> None:
        self._made_of, self._spaces = (saved.only("reward"), reward_model), saved.spaces
        self._net = saved.reward(reward_model)
        self._reward = self._net.reward_function(np.float64)  # so that a step's reward does not depend on its batch
        self._scorer = Scorer(self._spaces, self._net.term_names, self._reward)

    def __reduce__(self) -> tuple[Any, ...]:
        """It is loaded anew, since pickle cannot take its functions."""
        return type(self), self._made_of

    def predict(
        self,
        observations: Observations,
        actions: Any,
        next_observations: Observations,
        *,
        terminated: Any = None,
        terms: Any = None,
    ) -> np.ndarray:
        """The rewards, of shape (N,), for N raw observations, actions and next observations.

        `terminated` says which of those steps terminated their episode, as N booleans. It is needed where the reward
        values endings, such as a crash or reaching a goal. `terms` is needed where it has `reward.terms`: a dict with N
        values under each name, such as a vector environment's `info`.
        """
        return self._reward(*self._as_batch(observations, actions, next_observations, terminated, terms))

    def uncertainty(
        self,
        observations: Observations,
        actions: Any,
        next_observations: Observations,
        *,
        terminated: Any = None,
        terms: Any = None,
    ) -> np.ndarray:
        """The standard deviation of each of those rewards, of shape (N,), over the posterior or the ensemble. It is
        large for transitions that are unlike the labelled ones. A constant that all rewards share is left out."""
        if (
            spread := self._net.uncertainty(
                *self._as_batch(observations, actions, next_observations, terminated, terms)
            )
        ) is None:
            raise InputError(
                "This reward has one estimate and no uncertainty. That takes an ensemble of two members or more, "
                "or for GAIL, a further round."
            )
        return spread

    def _as_batch(
        self, observations: Observations, actions: Any, next_observations: Observations, terminated: Any, terms: Any
    ) -> tuple[Any, ...]:
        observation_space, action_space = self._spaces
        observations, next_observations = (
            flat_batch(observation_space, one) for one in (observations, next_observations)
        )
        counts = {
            spaces.batch_size("observations", observation_space, observations),
            spaces.batch_size("actions", action_space, actions),
            spaces.batch_size("next_observations", observation_space, next_observations),
        }
        if len(counts) > 1:
            raise InputError(f"A reward needs as many actions as observations, but got {sorted(counts)} rows.")
        count = counts.pop()
        if terminated is None and self._net.values_endings:
            raise InputError(
                "This reward values how an episode ends, so it must be told which steps ended theirs. Add terminated=, "
                "with a boolean for each step, as step() returned it."
            )
        terminated = np.zeros(count, bool) if terminated is None else np.asarray(terminated)
        if terminated.shape != (count,) or not np.isin(terminated, (0, 1)).all():
            raise InputError(f"terminated must be {count} booleans, one for each action, but is {terminated!r:.80}.")
        return (
            observations,
            actions,
            next_observations,
            terminated.astype(bool),
            term_batch(terms, self._net.term_names, count),
        )


def load_policy(source: PathLike, *, trust: bool = False, agent: MakeAgent | None = None) -> Policy:
    """A SOURCE's newest agent. It has Stable-Baselines3's `predict()`, and takes raw observations.

    `trust` lets someone else's file run code, where it cannot be read otherwise. `agent` is what `train` was given.
    It is needed only where the policy has a class of your own in it, such as a features extractor.
    """
    own_parts.require_callable(agent=agent)
    with open_source(source, trust=trust) as found:
        return found.policy(agent=agent)


def load_reward(source: PathLike, *, reward_model: MakeRewardModel | None = None) -> Reward:
    """A run's or an export's newest reward. If it is of your own class, pass that again as `reward_model`."""
    own_parts.require_callable(reward_model=reward_model)
    with open_source(source) as found:
        saved = found.with_reward if isinstance(found, RlhpSource) else None
    if saved is None:
        raise InputError(f"{source} has no learned reward. One comes from rlhp train, rlhp fit, or GAIL.")
    given = own_parts.reward_name(reward_model, saved.spaces) if reward_model else None
    own_parts.require_same_reward(given, saved.reward_settings.kind)
    return Reward(saved, reward_model)


def evaluate(
    source: PathLike,
    *,
    env: str | Callable[..., Any] | None = None,
    episodes: int = 10,
    seed: int = 0,
    trust: bool = False,
    agent: MakeAgent | None = None,
    stochastic: bool = False,
) -> Evaluation:
    """Score a SOURCE's newest agent on the environment's own reward.

    Returns a dict of `mean_return`, `std_return`, `episodes` and `success_rate`, which is None unless the
    environment's `info` has `is_success` (at an episode's last step) or `success` (at any), or it is MiniGrid's.
    `env` is by default the one
    that it was trained on. `trust` and `agent` are as in `load_policy`. The agent takes its most likely action, or
    with `stochastic`, samples one.
    """
    own_parts.require_callable(agent=agent)
    settings = {"env": env} if env else {}
    return evaluate_source(
        source, settings, episodes=episodes, seed=seed, trust=trust, agent=agent, stochastic=stochastic
    )
