"""What has changed since a run last trained: each change is applied, or refused with the reason."""

import contextlib
import functools
import logging
import shlex
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import islice

from sqlite_utils import Database

from rlhp.config.derived import unused_because, uses
from rlhp.config.merging import differing, flatten
from rlhp.config.rules import is_python_object, traits
from rlhp.config.schema import ENVIRONMENT, RULES, Config, env_name
from rlhp.envs import drift, spaces
from rlhp.envs.factory import EnvFactory
from rlhp.envs.info import EnvInfo
from rlhp.envs.observing import MovesOtherwise
from rlhp.errors import InputError
from rlhp.exchange.agreement import agree
from rlhp.storage import clips, environment, queries, rounds
from rlhp.storage.basis import Basis, store_basis, stored_basis
from rlhp.storage.folder import RunFolder
from rlhp.teaching import carrying, plan
from rlhp.teaching.carrying import Replayed

CLIPS_TRIED = 16  # of the oldest, and of the newest
IN_PLACE = "  To go on in this run all the same, give the environment another name or argument."
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Resumption:
    """What was found, to be stored once every check has passed."""

    spaces: environment.Spaces
    replays: bool
    basis: Basis | None = None
    new_environment: bool = False
    new_videos: bool = False
    now_replays: bool = False  # its clips so far do not, and are no sign of a change
    replayed: Replayed | None = None

    def store(self, db: Database) -> None:
        environment.store_spaces(db, self.spaces)
        if self.basis:
            store_basis(db, self.basis)
        environment.note_replays(db, self.replays)
        if self.new_environment or self.now_replays:
            environment.note_change(db)
        if self.new_environment or self.new_videos:
            queries.withdraw_unanswered(db)


def review_changes(
    folder: RunFolder,
    config: Config,
    env_factory: EnvFactory,
    env_info: EnvInfo,
    stack: ExitStack,
    *,
    asking: bool,
    teacher: bool,
) -> Resumption:
    offered = environment.Spaces(list(map(spaces.to_json, env_info.spaces)))
    if not folder.exists:
        return Resumption(offered, env_info.replays)
    stored = folder.read_config()
    with folder.connect() as db:
        replay_all = functools.partial(carrying.replay_all, db, config, env_factory, env_info, stack)
        try:
            env_spaces = agree(environment.stored_spaces(db), offered, name=env_factory.name)
        except InputError as error:
            try:
                return Resumption(offered, env_info.replays, replayed=replay_all(observes_otherwise=True))
            except MovesOtherwise as reason:
                raise InputError(
                    f"{str(error).partition('. Use')[0]}. The labels cannot be carried over, since {reason}. Nothing "
                    "was changed. Go back to the environment as it was, or give a new run's folder."
                ) from None
        basis, now = stored_basis(db, stored), flatten(config)
        given = differing(stored, config)  # by this command
        changed = plan.changed_settings(basis, config) if basis else given  # in any way
        if basis:
            _require_applicable(folder, db, config, basis, given)
            if "labels" in given:
                _note_label_budget(stored.labels, config.labels, asking=asking)
            _note_what_must_wait(plan.outstanding(db, config, asking=asking), given, teacher=teacher)
        moved = [key for key in changed if key in ENVIRONMENT]
        replayed = environment.replayed(db)
        now_replays = env_info.replays and (env_info.reseeded if replayed is None else not replayed)
        rewards = teacher or traits(config).sees_true_reward
        differ, tried = (0, 0) if now_replays else _replay(db, env_factory, env_info, rewards=rewards)
        if differ and _replay(db, env_factory, env_info, rewards=False)[0] > tried / 2:
            with contextlib.suppress(MovesOtherwise):  # it may only observe the same steps otherwise
                return Resumption(offered, env_info.replays, replayed=replay_all(observes_otherwise=True))
        with_terms = _with_terms(replay_all) if carrying.lacks_terms(db, config) else None
    if moved == ["env"] and tried and not differ:  # the same environment under another name
        moved, basis = [], basis and replace(basis, settings=basis.settings | {"env": env_name(config)})
    if basis:  # other demonstrations are refused, unless they read the same
        basis = replace(basis, settings=basis.settings | {"demos": now["demos"]})
    if moved and basis:
        log.warning("The run has trained with another %s. Its agent and labels carry over as they are.", moved[0])
    elif differ and not moved:
        problem = (
            f"{env_factory.name} behaves differently now: {differ} of {tried} stored clips come out otherwise in it."
        )
        if differ > tried / 2:
            raise InputError(f"{problem}\n{_ways_forward(folder)}\n{IN_PLACE}")
        log.warning(
            "%s The run goes on, but its agent and labels are of the old behaviour.\n%s", problem, _ways_forward(folder)
        )
    new_videos = any(RULES[key].shapes_clips and key not in ENVIRONMENT for key in given)
    return Resumption(env_spaces, env_info.replays, basis, bool(moved), new_videos, now_replays, with_terms)


def _ways_forward(folder: RunFolder) -> str:
    return (
        "  To start afresh, give a new run's folder.\n"
        f"  To keep the labels too, first run: rlhp import NEW_RUN {shlex.quote(str(folder.path))}"
    )


def _with_terms(replay_all: Callable[..., Replayed]) -> Replayed:
    try:
        return replay_all(observes_otherwise=False)
    except MovesOtherwise as reason:
        raise InputError(
            f"The run's clips do not have all of reward.terms, and cannot be replayed for them, since {reason}. "
            "Nothing was changed. Leave the new terms out, or give a new run's folder."
        ) from None


def _require_applicable(folder: RunFolder, db: Database, config: Config, basis: Basis, given: list[str]) -> None:
    last, now = rounds.last_round(db), flatten(config)
    if last and "steps" in given and config.steps < last.steps:
        raise InputError(f"This run has already trained for {last.steps:,} steps. --steps is the total: give more.")
    for key in plan.changed_settings(basis, config):
        shapes_buffer = key == "ppo.n_envs" and is_python_object(config.agent)
        fixed = RULES[key].applies == "never" or shapes_buffer
        if (fixed or RULES[key].applies == "first round") and uses(config, key):
            how = "was trained with" if fixed else "is past its start, which had"
            raise InputError(
                f"This run's agent {how} {key} = {basis.settings[key]}, so it cannot go on with {now[key]}. "
                f"{'Leave that out' if key in given else f'Set it back in {folder.config_file}'}. "
                f"For a new agent from the same labels, first run: rlhp import NEW_RUN {shlex.quote(str(folder.path))}"
            )
    for key in given:
        if reason := unused_because(config, key):
            raise InputError(f"This run's {reason}, which has no use for {key}. Leave it out.")


def _note_label_budget(before: int, budget: int, *, asking: bool) -> None:
    if not asking:
        log.warning("labels is stored, but this run's labeler is none. To be asked, add: --labeler browser")
    elif budget < before:
        log.warning("The label budget falls from %d to %d. Every label that was given still trains.", before, budget)


def _note_what_must_wait(work: plan.Outstanding, given: list[str], *, teacher: bool) -> None:
    for key in given:
        if key.startswith("teacher.") and not teacher:
            log.warning("%s is stored, but only applies with --labeler synthetic.", key)
        elif RULES[key].applies == "next pairs" and not work.labels:
            log.warning("%s is stored for the next pairs, but none are due. Raise --labels to have some.", key)
        elif RULES[key].applies == "next round" and not work:
            log.warning("%s is stored for the next rounds, but none are due. Raise --steps to have some.", key)


def _replay(db: Database, env_factory: EnvFactory, env_info: EnvInfo, *, rewards: bool) -> tuple[int, int]:
    """How many stored clips come out otherwise, and of how many.

    An environment may change on purpose as it is used, as in a curriculum. So no more of the newest clips are tried
    than of the oldest: they can raise a doubt, but never make a majority.
    """

    def replay(ids: Iterable[int], most: int) -> tuple[int, int]:
        early = (one for one in ids if drift.can_tell(clips.load_replay(db, one)))
        return drift.count_changed(
            env_factory, env_info, (clips.load_whole(db, one) for one in islice(early, most)), rewards=rewards
        )

    if not env_info.replays or not (stored := clips.recorded_after(db, environment.last_clip_before_change(db))):
        return 0, 0
    waiting = iter(stored)
    differ, tried = replay(waiting, CLIPS_TRIED)
    if differ:
        return differ, tried
    differ, more = replay(list(waiting)[::-1], tried)
    return differ, tried + more
