"""Put a run together: the learner and the algorithm that its settings and its user's parts ask for."""

import functools

import rlhp.zips  # noqa: F401  (before a callback can save the model)
from rlhp.agents.builtin import BuiltInLearner
from rlhp.agents.collector import Collector
from rlhp.agents.custom import CustomLearner
from rlhp.agents.learner import Learner
from rlhp.agents.ppo import PPOLearner
from rlhp.agents.sac import SACLearner
from rlhp.config.rules import agent_section
from rlhp.envs.factory import EnvFactory
from rlhp.envs.info import EnvInfo
from rlhp.exchange.demonstrations import to_learn_from
from rlhp.models.checkpoints import Checkpoint
from rlhp.parts import Parts
from rlhp.storage.basis import stored_basis
from rlhp.teaching import loop
from rlhp.teaching.algorithms.base import Algorithm
from rlhp.teaching.algorithms.bc import BC
from rlhp.teaching.algorithms.gail import GAIL
from rlhp.teaching.algorithms.keeping import KeepingTask
from rlhp.teaching.algorithms.preferences import Preferences
from rlhp.teaching.algorithms.pretraining import PretrainedPreferences, SeededPreferences
from rlhp.teaching.algorithms.true_reward import ExpertTraining
from rlhp.teaching.session import TrainingSession
from rlhp.types import Demonstrations


def train(
    session: TrainingSession,
    env_factory: EnvFactory,
    env_info: EnvInfo,
    parts: Parts,
    demonstrations: Demonstrations | None,
) -> None:
    make_learner = functools.partial(_learner, session, parts)
    make_algorithm = functools.partial(_algorithm, session, parts, demonstrations)
    loop.train(session, env_factory, env_info, make_learner, make_algorithm)


def _learner(session: TrainingSession, parts: Parts, collector: Collector, saved: Checkpoint | None) -> Learner:
    if parts.agent:
        return CustomLearner(collector, parts.agent, parts.callback)
    if agent_section(session.config) == "sac":
        return SACLearner(collector, session.config, parts.callback)
    settings, basis = session.config.ppo, stored_basis(session.db, session.config)
    noise_shift = settings.log_std_init - basis.settings["ppo.log_std_init"] if basis else 0
    preprocess = saved is None or saved.view.preprocess
    return PPOLearner(collector, settings, parts.callback, noise_shift=noise_shift, preprocess=preprocess)


def _algorithm(
    session: TrainingSession, parts: Parts, demonstrations: Demonstrations | None, learner: Learner
) -> Algorithm:
    config = session.config
    clips = to_learn_from(demonstrations.episodes, learner.collector.env_info) if demonstrations else []
    match config.algorithm, learner:
        case "expert", _:
            return ExpertTraining(learner, config)
        case "bc", PPOLearner():
            return BC(learner, clips, seed=config.seed)
        case "gail", PPOLearner():
            return GAIL(learner, config, clips)
        case "preferences", BuiltInLearner() if demonstrations and config.reward.keep_task:
            return KeepingTask(learner, session, parts, demonstrations.episodes.clips, expert=demonstrations.expert)
        case "preferences", BuiltInLearner() if demonstrations:
            return PretrainedPreferences(learner, session, parts, clips, expert=demonstrations.expert)
        case "preferences", _ if demonstrations:
            return SeededPreferences(learner, session, parts, clips)
    return Preferences(learner, session, parts)
