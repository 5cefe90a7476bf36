"""Carry a run's labels over to other observations, or to other `reward.terms`, by replaying their clips."""

import logging
import tempfile
from collections.abc import Container, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from sqlite_utils import Database

from rlhp.config.merging import updated
from rlhp.config.schema import Config
from rlhp.envs import spaces
from rlhp.envs.factory import EnvFactory
from rlhp.envs.info import EnvInfo
from rlhp.envs.names import plain_names
from rlhp.envs.observing import MovesOtherwise, replayed
from rlhp.envs.readable import Readable
from rlhp.errors import InputError, some
from rlhp.exchange.spool import spooled
from rlhp.storage import clips, environment, episodes, explanation, labels, replaying, snapshots
from rlhp.storage.explanation import Explanation
from rlhp.storage.folder import RunFolder
from rlhp.teaching import plan
from rlhp.teaching.reading import stored_spaces
from rlhp.teaching.renaming import Renaming
from rlhp.types import Clip

NEW_LABELS = 100  # for a new agent, or as many as the old one had. benchmarks/findings.py holds it
TWINS = 32  # clips, by which the old numbers are found among the new
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Replayed:
    ids: list[int]
    clips: Sequence[Clip]
    renaming: Renaming | None  # if it observes otherwise. The agent is then of no more use

    def store(self, folder: RunFolder, db: Database, env_info: EnvInfo) -> None:
        steps = zip(self.ids, self.clips, strict=True)
        if not self.renaming:
            replaying.replace_steps(db, steps)
        else:
            kept = replaying.start_again(folder, db, steps, list(map(spaces.to_json, env_info.spaces)))
            log.warning(
                "The observation has changed, so the %d labelled clips were replayed for it. Every label counts, and a "
                "new agent starts. The run as it was is in %s.",
                *(len(self.ids), kept),
            )
        snapshots.start_afresh(folder)

    def suited(
        self, db: Database, before: Config, config: Config, named: Container[str], *, asking: bool
    ) -> tuple[Config, list[str]]:
        """With what to tell the user, once it is stored. `named` are the settings that their command gave."""
        if not self.renaming:
            return config, []
        config, said = _renamed(self.renaming, config, named, environment.names(db, before), explanation.stored(db))
        given, budget = labels.totals(db)[0], config.labels
        wanted = given + min(given, NEW_LABELS)
        why = "The new agent will do things that the old labels do not cover"
        if budget < wanted and asking and budget == before.labels:
            said.append(f"{why}, so the label budget grows from {budget} to {(budget := wanted)}.")
        elif budget <= given or not asking:
            flags = f"--labels {max(wanted, budget)}{' --labeler browser' * (not asking)}"
            said.append(f"{why}. It is far more likely to succeed with: {flags}")
        own = [name for name in config.reward.off if name in config.reward.terms]
        if own != config.reward.off:
            said.append("The terms that were switched off are of the old observation, so they are on again.")
        changes = {"labels": budget, "steps": plan.chosen_steps(db, config), "reward": {"off": own}}
        return updated(config, changes), said


def _renamed(
    renaming: Renaming, config: Config, named: Container[str], names: list[str], explained: Explanation | None
) -> tuple[Config, list[str]]:
    """What the user has already given for the new observation stays."""
    own, said, count = config.observation_names, list[str](), len(plain_names(renaming.old))
    are_old = len(own) == count and (count != len(renaming.places) or not explained or explained.names == own)
    if are_old and "observation_names" not in named and (own := renaming.names(own)) != config.observation_names:
        said.append(f"Your names have followed their numbers: {some(own, 20)}.")
    wanted = config.reward.observations
    if wanted and "reward.observations" not in named:
        with suppress(InputError):  # then it was edited for the new one
            wanted = renaming.readable(Readable.of(renaming.old, config.reward, names if len(names) == count else ()))
            said.append("The reward may read all that is new. What reward.observations hid stays hidden.")
    elif wanted:
        said.append("The reward reads a new number only if the reward.observations in your command has it.")
    return updated(config, {"observation_names": own, "reward": {"observations": wanted}}), said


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
    kept = spooled(again, stack.enter_context(tempfile.TemporaryFile()))  # noqa: SIM115
    if not observes_otherwise:
        return Replayed(ids, kept, None)
    assert before
    twins = [(clips.load_clip(db, ids[at]), kept[at]) for at in range(0, len(ids), len(ids) // TWINS + 1)]
    return Replayed(ids, kept, Renaming.of(before[0], env_info.spaces[0], twins))
