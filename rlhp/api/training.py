"""`rlhp.train` and `rlhp.imitate`."""

from typing import Any, Literal

from rlhp.api.runs import Run
from rlhp.app.launch import PageServer
from rlhp.commands.training import run_trainer
from rlhp.config.merging import whole
from rlhp.config.schema import Config
from rlhp.errors import InputError
from rlhp.interfaces import MakeAgent, MakeRewardModel, QuerySelector
from rlhp.parts import Parts
from rlhp.runs.console import Console
from rlhp.teaching import own_parts, preflight
from rlhp.types import Gatherer, PathLike


def train(
    run: PathLike,
    config: Config | None = None,
    *,
    gatherer: Gatherer | None = None,
    callback: Any = None,
    trust: bool = False,
    agent: MakeAgent | None = None,
    reward_model: MakeRewardModel | None = None,
    selector: QuerySelector | None = None,
) -> Run:
    """Start a run, or resume it, and train until its budgets are spent.

    If labels or learning settings have changed since the agent last trained, the step budget grows to suit. In a run
    of imported episodes with no `env`, it asks about those, and ranks them.

    Args:
        run: The run's folder.
        config: Its settings. On resuming, those that you leave out keep their stored values.
        gatherer: Answers each pair: any function `(left: Clip, right: Clip) -> Choice`. Give it a true
            `needs_video` attribute to have the clips filmed, and a `name` to store with its labels.
            By default, `config.labeler` says who answers.
        callback: A Stable-Baselines3 callback, or a list of them. Returning False stops the run.
        trust: Let `config.demos` or `config.expert` run code, where it cannot be read otherwise, and let the stored
            settings import a module that lies inside a run or an export.
        agent: Your own RL algorithm: a Stable-Baselines3 class such as `DQN`, or a function that makes one from
            the `VecEnv` that it is given, such as `lambda env: SAC("MlpPolicy", env, gamma=0.98)`.
        reward_model: Your own reward: the class of an `rlhp.RewardModel`.
        selector: Your own choice of pairs: an `rlhp.QuerySelector`.
    """
    if gatherer is not None and (not callable(gatherer) or isinstance(gatherer, type)):
        raise InputError(f"gatherer is {gatherer!r}. Pass a function (left, right), or rlhp.NotebookGatherer().")
    own_parts.require_callable(agent=agent, reward_model=reward_model, selector=selector)
    parts = Parts(gatherer, callback, selector, reward_model, agent)
    return Run(
        run_trainer(run, preflight.for_preferences(run, _given(config)), Console(PageServer), parts, trust=trust)
    )


def imitate(
    run: PathLike,
    config: Config | None = None,
    *,
    demos: PathLike | None = None,
    algorithm: Literal["bc", "gail"] | None = None,
    callback: Any = None,
    trust: bool = False,
) -> Run:
    """Start or resume a run that learns from demonstrations alone.

    `demos` and `algorithm` take the place of the config's. The other arguments are those of `train`;
    a callback needs GAIL, since BC takes no steps in the environment.
    """
    flags = {key: value for key, value in (("demos", demos), ("algorithm", algorithm)) if value is not None}
    settings = preflight.for_imitation(run, _given(config) | flags)
    return Run(run_trainer(run, settings, Console(PageServer), Parts(callback=callback), trust=trust))


def _given(config: Config | None) -> dict[str, Any]:
    if config is not None and not isinstance(config, Config):
        raise InputError(f"config is a {type(config).__name__}. Pass one such as rlhp.Config(env='Pendulum-v1').")
    return whole(config.model_dump(exclude_unset=True)) if config else {}
