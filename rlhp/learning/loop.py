"""The trainer: explore, then rounds of ask, fit, train and save."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from rlhp.envs.recipe import Recipe
from rlhp.envs.survey import Survey
from rlhp.errors import RlhpError, describe
from rlhp.learning import checkpoints
from rlhp.learning.agent import Agent
from rlhp.learning.asking import Asker
from rlhp.learning.checkpoints import Checkpoint
from rlhp.learning.preferences import PreferenceModel, label_digest
from rlhp.learning.reward import RewardNet
from rlhp.learning.session import Session
from rlhp.learning.showcase import play_showcase, thin_showcases, wait_for_showcase
from rlhp.storage import clips, labels, rounds
from rlhp.storage.database import transaction
from rlhp.types import Gatherer, Quit


def train(session: Session, recipe: Recipe, found: Survey, *, gatherer: Gatherer | None, callback: Any) -> bool:
    """Spend what is left of the run's budgets. False if the run was stopped before that."""
    config, last = session.config, rounds.last_round(session.db)
    session.steps, session.rounds = (last.steps, last.number) if last else (0, 0)
    saved = Checkpoint.read(session.folder.checkpoint(last.number)) if last else None
    net = saved.reward() if saved and saved.about["reward"] == config.reward.model_dump() else None
    net = net or RewardNet(found.spaces, config.reward, seed=config.seed)
    agent = Agent(recipe, config, found, steps=session.steps, callback=callback)
    with contextlib.closing(agent), _lean_torch(), _reporting(session):
        if saved:
            saved.restore(agent.policy)
        model = PreferenceModel(session.db, net, config)
        asker = None if config.labeler == "none" and not gatherer else Asker(session, agent, net, gatherer)
        agent.relay.begin(config.steps)
        try:
            if not last:
                session.say("starting", "Trying out the environment, for the first pairs.")
                agent.explore(_exploring_steps(session, agent))
                session.steps = agent.steps
            while not agent.relay.stopped and work_is_left(session, asking=asker is not None):
                _round(session, agent, model, asker)
                _save(session, agent, model, found)
            if not agent.relay.stopped:
                wait_for_showcase(session)
        except Quit:
            agent.relay.stopped = True
        agent.relay.end()
        if agent.relay.stopped:
            session.say("stopped", "Stopped. Train this run again to resume it.")
        else:
            session.say("finished", f"Finished: {session.labels:,} labels and {session.steps:,} steps.")
        return not agent.relay.stopped


def _round(session: Session, agent: Agent, model: PreferenceModel, asker: Asker | None) -> None:
    if asker:
        asker.collect()
    session.say("fitting", "Fitting the reward to the labels.")
    model.update()
    if asker:
        asker.refresh()
        asker.top_up()  # before PPO starts, so that people label while it trains
    budget = session.config.steps
    until = min(agent.steps + session.schedule().round_steps, budget)
    session.say("training", f"Training the agent, round {session.rounds + 1}.")
    try:
        for _ in agent.train(model.net.predict, until=until, budget=budget):
            session.steps = agent.steps
            session.attend()
            session.say("training", f"Training the agent, round {session.rounds + 1}.")
            if asker:
                asker.refresh()
                asker.top_up()
    except Quit:
        agent.relay.stopped = True  # the round is saved as far as it got


def _save(session: Session, agent: Agent, model: PreferenceModel, found: Survey) -> None:
    """File first, row second: a crash in between repeats the round."""
    number, db = session.rounds + 1, session.db
    Checkpoint.of(found.spaces, session.config, agent.policy, model.net).write(session.folder.checkpoint(number))
    shown = session.renderer is not None or agent.steps >= session.config.steps
    episode = play_showcase(agent, session.config) if shown and not session.films_live else None
    with transaction(db):
        showcase = clips.add_clip(db, episode, round_number=number) if episode else None
        rounds.add_round(
            db, rounds.Round(number, agent.steps, model.labels, model.digest, *agent.take_returns(), showcase)
        )
    session.rounds = number
    if shown:
        model.store_highlights(showcase)
        thin_showcases(session)
    checkpoints.prune(session.folder, number)


def _exploring_steps(session: Session, agent: Agent) -> int:
    """The configured share, but enough for a clip from each environment, and at most half the budget."""
    config = session.config
    wanted = max(config.queries.explore * config.steps, config.ppo.n_envs * agent.clip_steps)
    return int(min(wanted, config.steps / 2)) if config.queries.explore else 0


def work_is_left(session: Session, *, asking: bool) -> bool:
    session.attend()
    config, last = session.config, rounds.last_round(session.db)
    if last is None or session.steps < config.steps or (asking and session.labels < config.labels):
        return True
    return last.label_digest != label_digest(labels.training_set(session.db))


@contextlib.contextmanager
def _lean_torch() -> Iterator[None]:
    """Small networks run fastest on one thread, which also leaves a core to the renderer."""
    threads, checking = torch.get_num_threads(), torch.distributions.Distribution._validate_args
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        torch.distributions.Distribution.set_default_validate_args(checking)


@contextlib.contextmanager
def _reporting(session: Session) -> Iterator[None]:
    """Leave the cause of a failure in the run, for `status` and the page."""
    try:
        yield
    except Exception as error:
        with contextlib.suppress(Exception):  # the store itself may be what failed
            session.say("failed", str(error) if isinstance(error, RlhpError) else describe(error))
        raise
