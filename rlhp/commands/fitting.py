"""The reward alone, from a run's stored labels."""

import functools
import logging
from collections.abc import Mapping
from typing import Any

from sqlite_utils import Database

from rlhp.accuracy import Accuracy, accuracy_of
from rlhp.config.merging import updated
from rlhp.config.rules import is_python_object
from rlhp.config.schema import Config
from rlhp.envs import spaces
from rlhp.errors import InputError
from rlhp.memory import require_room
from rlhp.models.checkpoints import Checkpoint
from rlhp.models.sources import RlhpSource
from rlhp.recordings import scoring
from rlhp.rewards.kinds import make_reward
from rlhp.rewards.validation import held_out_hits
from rlhp.storage import catalog, clips, environment, episodes, explanation, labels, marks, rounds
from rlhp.storage.basis import stored_basis
from rlhp.storage.folder import RunFolder
from rlhp.teaching.algorithms.automatic import AutomaticPairs
from rlhp.teaching.algorithms.datasets import EncodedClips
from rlhp.teaching.algorithms.highlights import store_explanation
from rlhp.teaching.algorithms.weighed_fit import WeighedFit
from rlhp.teaching.memory import need_to_fit
from rlhp.teaching.reading import require_readable, stored_spaces
from rlhp.types import PathLike, prefixed

log = logging.getLogger(__name__)


class Fit(Accuracy):
    labels: int


def is_by_ranking(run: PathLike) -> bool:
    """With no states, or with terms from a data set, there is only the reward that ranks the episodes."""
    with (folder := RunFolder.open(run)).connect() as db:
        found, has_columns = (
            stored_spaces(db),
            catalog.size(db) and (config := folder.read_config()).reward.terms and not config.env,
        )
    return found is not None and (bool(has_columns) or not any(map(spaces.step_bytes, found)))


def _of_ranking(run: PathLike, settings: Mapping[str, Any]) -> Fit:
    if settings:
        raise InputError("This run's reward is the one that rlhp score fits. Give the settings to that.")
    found = scoring.as_json(*scoring.score(run, {}))
    return Fit(
        labels=found["labels"],
        accuracy=found["accuracy"],
        accuracy_count=found["accuracy_count"],
        accuracy_interval=found["accuracy_interval"],
    )


def fit(run: PathLike, settings: Mapping[str, Any]) -> Fit:
    """It is the run's reward until the next round. `settings` hold for this fit only, and no label is touched."""
    if other := sorted(set(settings) - {"reward", "seed"}):
        raise InputError(f"{other[0]} has no effect on a fit. Here you can set seed, and the keys under reward.")
    folder = RunFolder.open(run)
    config = updated(own := folder.read_config(), settings)
    if is_python_object(config.reward.kind):
        raise InputError(
            f"This run's reward model, {config.reward.kind}, came from Python, where rlhp.train fits it. "
            "To cross-validate a built-in one on the same labels, add: --set reward.kind=random_features"
        )
    with folder.connect() as db:
        given, env_spaces = labels.training_set(db), stored_spaces(db)
        if not given or env_spaces is None:
            raise InputError(f"{run} has no labels to fit. Give some with rlhp train, or use rlhp import.")
        if is_by_ranking(run):
            return _of_ranking(run, settings)
        require_readable(env_spaces, config, names := environment.names(db, config))
        require_room(
            need_to_fit(config, env_spaces, pairs=len(given), clip_steps=clips.outline(db, given[0].left_clip)[0])
        )
        make_net = functools.partial(make_reward, env_spaces, config.reward, seed=config.seed, names=names)
        data = EncodedClips(db, make_net().encode).dataset(given)
        if is_python_object(own.reward.kind):  # which no command could fit again
            log.warning("This is only a comparison. The run keeps its own reward, %s.", own.reward.kind)
        else:
            _fit_and_keep(folder, db, config, basis=explanation.basis_of(db, own))
        ids = sorted({clip for one in given for clip in (one.left_clip, one.right_clip)})  # in the order of `data`
        hits = held_out_hits(make_net, data, (clips.load_clip(db, one) for one in ids), seed=config.seed)
    return Fit(labels=len(given), **accuracy_of(hits))


def _fit_and_keep(folder: RunFolder, db: Database, config: Config, *, basis: str) -> None:
    env_spaces, names, last = stored_spaces(db), environment.names(db, config), rounds.last_round(db)
    assert env_spaces
    encoded = EncodedClips(db, (net := make_reward(env_spaces, config.reward, seed=config.seed, names=names)).encode)
    given = labels.training_set(db)
    automatic = AutomaticPairs(db, env_spaces, seed=config.seed).unopposed(episodes.automatic_pairs(db), given)
    WeighedFit(db, net, encoded)(given, automatic, marks.training_set(db))
    about = {"steps": 0, "after_round": last.number if last else 0, "names": names}
    Checkpoint.of(env_spaces, config, prefixed("reward", net.state_dict()), **about).write(folder.fitted_reward)
    store_explanation(db, net, encoded, config, names, basis=basis)


def explain_newest(folder: RunFolder, db: Database, config: Config) -> None:
    """The reward is fitted again only if the labels or its settings have changed."""
    basis, known, learned = explanation.basis_of(db, config), explanation.stored(db), stored_basis(db, config)
    source, names = RlhpSource.of_run(str(folder.path), folder, db), environment.names(db, config)
    saved, trained = source.with_reward, source.with_policy
    is_current = bool(known and known.basis == basis and not (saved and folder.has_trainer()))
    if not is_current and trained and learned and trained.part("reward") and trained.reward_settings == config.reward:
        is_current = explanation.basis_from(learned.labels, learned.marks, config) == basis
        if is_current and known:  # an edit was undone, which gives back the very reward that the agent trained on
            saved = trained
            folder.fitted_reward.unlink(missing_ok=True)
    if not (saved and is_current) or (config.reward.observations and names != saved.names):
        return _fit_and_keep(folder, db, config, basis=basis)
    net, fitted_by = saved.reward(), config.model_copy(update={"reward": saved.reward_settings})
    store_explanation(db, net, EncodedClips(db, net.encode), fitted_by, names, basis=basis)
