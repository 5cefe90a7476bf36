"""Carry a run's labels over to other observations, or to other `reward.terms`, by replaying their clips."""

import logging
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from sqlite_utils import Database

from rlhp.config.merging import updated
from rlhp.config.schema import Config
from rlhp.envs import spaces
from rlhp.envs.factory import EnvFactory
from rlhp.envs.info import EnvInfo
from rlhp.envs.observing import MovesOtherwise, replayed
from rlhp.exchange.spool import spooled
from rlhp.storage import clips, episodes, labels, replaying, snapshots
from rlhp.storage.folder import RunFolder
from rlhp.teaching import plan
from rlhp.teaching.reading import stored_spaces
from rlhp.types import Clip

NEW_LABELS = 100  # for a new agent, or as many as the old one had. benchmarks/findings.py holds it
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Replayed:
    ids: list[int]
    clips: Sequence[Clip]
    observes_otherwise: bool  # then the agent is of no more use

    def store(self, folder: RunFolder, db: Database, env_info: EnvInfo) -> None:
        steps = zip(self.ids, self.clips, strict=True)
        if not self.observes_otherwise:
            replaying.replace_steps(db, steps)
        else:
            kept = replaying.start_again(folder, db, steps, list(map(spaces.to_json, env_info.spaces)))
            log.warning(
                "The observation has changed, so the %d labelled clips were replayed for it. Every label counts, and a "
                "new agent starts. The run as it was is in %s.",
                *(len(self.ids), kept),
            )
        snapshots.start_afresh(folder)

    def suited(self, db: Database, config: Config, *, budget_is_new: bool, asking: bool) -> Config:
        """A term that was switched off was of the old numbers, and the budgets were for the old agent."""
        if not self.observes_otherwise:
            return config
        given, budget = labels.totals(db)[0], config.labels
        wanted = given + min(given, NEW_LABELS)
        why = "The old labels say nothing of what the old agent never did"
        if budget < wanted and asking and not budget_is_new:
            log.warning("%s, so the label budget grows from %d to %d.", why, budget, budget := wanted)
        elif budget <= given or not asking:
            flags = f"--labels {max(wanted, budget)}{' --labeler browser' * (not asking)}"
            log.warning("%s. The new one is far more likely to succeed with: %s", why, flags)
        own = [name for name in config.reward.off if name in config.reward.terms]
        if own != config.reward.off:
            log.warning("The terms that were switched off are of the old observation, so they are on again.")
        return updated(config, {"labels": budget, "steps": plan.chosen_steps(db, config), "reward": {"off": own}})


def lacks_terms(db: Database, config: Config) -> bool:
    wanted = set(config.reward.terms)
    return bool(wanted) and any(not wanted <= clips.load_clip(db, one).terms.keys() for one in clips.every(db))


def replay_all(
    db: Database,
    config: Config,
    env_factory: EnvFactory,
    env_info: EnvInfo,
    stack: ExitStack,
    *,
    observes_otherwise: bool,
) -> Replayed:
    """Nothing is written. Raises MovesOtherwise, with the reason why it cannot be done."""
    ids, before = clips.answered(db) if observes_otherwise else clips.every(db), stored_spaces(db)
    if before and (spaces.summary(before[1]) != spaces.summary(env_info.action_space)):
        raise MovesOtherwise("its actions are others")
    if observes_otherwise and (config.demos or config.expert or any(episodes.collections(db))):
        raise MovesOtherwise("its expert or its stored episodes are of the old observations")
    if not env_info.replays:
        raise MovesOtherwise(f"{env_factory.name} does not replay from a seed")
    if any(clips.load_replay(db, one) is None for one in ids):
        raise MovesOtherwise("some clips were imported or filmed live, and so have no seed to replay them from")
    again = replayed(env_factory, env_info, (clips.load_whole(db, one) for one in ids))
    return Replayed(ids, spooled(again, stack.enter_context(tempfile.TemporaryFile())), observes_otherwise)
