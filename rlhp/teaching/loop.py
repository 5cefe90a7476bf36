"""The trainer: rounds of ask, fit, train and save."""

import contextlib
from collections.abc import Callable, Iterator

import torch

from rlhp.activities import Activity
from rlhp.agents.builtin import LARGE_LAYER
from rlhp.agents.collector import Collector
from rlhp.agents.learner import Learner
from rlhp.config.derived import agent_settings
from rlhp.config.schema import Config
from rlhp.envs.factory import EnvFactory
from rlhp.envs.flattening import width
from rlhp.envs.info import EnvInfo
from rlhp.envs.spaces import images_in
from rlhp.models import checkpoints
from rlhp.models.checkpoints import Checkpoint
from rlhp.storage import clips, labels, replaying, rounds
from rlhp.storage.basis import store_basis
from rlhp.storage.database import transaction
from rlhp.subprocesses import cores
from rlhp.teaching import plan, tensorboard
from rlhp.teaching.algorithms.base import Algorithm
from rlhp.teaching.session import TrainingSession
from rlhp.teaching.showcase import play_showcase, thin_showcases, wait_for_showcase
from rlhp.types import Quit

MakeLearner = Callable[[Collector, Checkpoint | None], Learner]
MakeAlgorithm = Callable[[Learner], Algorithm]


def train(
    session: TrainingSession,
    env_factory: EnvFactory,
    env_info: EnvInfo,
    make_learner: MakeLearner,
    make_algorithm: MakeAlgorithm,
) -> None:
    """Spend what is left of the run's budgets."""
    with _lean_torch(_threads(session, env_info)):
        last = rounds.last_round(session.db)
        session.rounds, saved = checkpoints.newest(session.folder, last.number if last else 0)
        session.counter.count = saved.about["steps"] if saved else 0
        rounds.go_on_from(session.db, session.rounds, session.steps)
        collector = Collector(
            env_factory,
            env_info,
            session.config,
            session.counter,
            session.console.stop,
            earlier_agents=replaying.earlier_agents(session.db),
        )
        with contextlib.closing(collector), tensorboard.open_logger(session.folder) as logger:
            learner = make_learner(collector, saved)
            learner.model.set_logger(logger)
            if saved:
                saved.require_same_agent(session.config)
                learner.load_state_dict(saved.to_go_on_with(session.config))
            algorithm = make_algorithm(learner)
            session.make_room()
            with learner.callback.training(session.config.steps):
                if saved:
                    algorithm.resume(saved)
                else:
                    algorithm.start()
                _all_rounds(session, algorithm)
        session.report("finished")


def _all_rounds(session: TrainingSession, algorithm: Algorithm) -> None:
    session.poll()
    while session.make_room():
        algorithm.before_round()
        if not (work := session.make_room()):  # labels may have changed while it waited for them, or changed back
            break
        grown_by = session.config.steps - plan.chosen_steps(session.db, session.config)
        algorithm.learner.rewind(steps=grown_by, share=work.share if work.share > plan.LEAST_SHARE else 0)
        planned = session.config  # a budget that is edited during the round counts for the next
        try:
            _train_round(session, algorithm)
        except Quit:
            _save_round(session, algorithm, planned)  # as far as it got
            raise
        _save_round(session, algorithm, planned)
        session.poll()
    wait_for_showcase(session)


def _train_round(session: TrainingSession, algorithm: Algorithm) -> None:
    doing: Activity = "exploring past ties" if algorithm.phase == "explore" else "training"
    budget, number = session.config.steps, session.rounds + 1
    until = min(session.steps + session.schedule(algorithm.learner.rollout_steps).round_steps, budget)
    session.report(doing, number)
    for _ in algorithm.train(until=until, budget=budget):
        session.poll()
        session.report(doing, number)
        if algorithm.needs_new_round():
            return
        algorithm.after_rollout()


def _save_round(session: TrainingSession, algorithm: Algorithm, planned: Config) -> None:
    """File first, row second: a crash in between repeats the round."""
    number, db, learner, config = session.rounds + 1, session.db, algorithm.learner, session.config
    state = learner.state_dict() | algorithm.state_dict()
    about = learner.about | algorithm.about | {"steps": session.steps}
    saved = Checkpoint.of(learner.collector.env_info.spaces, config, state, **about)
    saved.write(session.folder.checkpoint(number))
    # With nobody watching, only a spread of the agents is played, for Progress and for an export to film.
    milestone = checkpoints.is_milestone(number, last_round=number) or session.steps >= config.steps
    if shown := session.renderer is not None or milestone:
        saved.only("policy").write(session.folder.agent(number))
    episode, fitted_on = None, algorithm.fitted_on()
    with contextlib.suppress(Quit):  # a stop does not wait for it
        episode = play_showcase(learner, config) if shown and not session.films_live else None
    with transaction(db):
        showcase = clips.add_clip(db, episode, round_number=number) if episode else None
        fit, returns = (len(fitted_on), labels.digest(fitted_on)), learner.collector.env.take_returns()
        rounds.add_round(db, finished := rounds.Round(number, session.steps, *fit, *returns, showcase))
        outcomes = [one.outcome for one in fitted_on]
        store_basis(db, plan.basis_of(planned, outcomes, algorithm.marked(), asking=session.asking))
    session.rounds = number
    tensorboard.log_round(learner.model.logger, finished)
    if shown:
        algorithm.after_showcase(showcase)
        thin_showcases(session)
    checkpoints.prune(session.folder, number, shown={stage.number for stage in rounds.showcases(db)})


def _threads(session: TrainingSession, env_info: EnvInfo) -> int:
    """Small networks run fastest on one. Large ones get the cores that the renderer leaves."""
    space = env_info.observation_space
    large = images_in(space) or max(width(space), *agent_settings(session.config).net_arch) >= LARGE_LAYER
    return max(cores() // 2 if session.renderer else cores(), 1) if large else 1


@contextlib.contextmanager
def _lean_torch(wanted: int) -> Iterator[None]:
    threads, checking = torch.get_num_threads(), torch.distributions.Distribution._validate_args
    torch.set_num_threads(wanted)
    torch.distributions.Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        torch.distributions.Distribution.set_default_validate_args(checking)
