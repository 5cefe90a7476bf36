"""The reward alone, from a run's stored labels."""

import functools
import logging
from collections.abc import Mapping
from typing import Any

from rlhp.accuracy import Accuracy, accuracy_of
from rlhp.config.merging import updated
from rlhp.config.rules import is_python_object
from rlhp.envs import spaces
from rlhp.errors import InputError
from rlhp.memory import require_room
from rlhp.models.checkpoints import Checkpoint
from rlhp.recordings import scoring
from rlhp.rewards.kinds import make_reward
from rlhp.rewards.validation import held_out_hits
from rlhp.storage import clips, environment, episodes, labels, marks, rounds
from rlhp.storage.folder import RunFolder
from rlhp.teaching.algorithms.datasets import EncodedClips
from rlhp.teaching.memory import need_to_fit
from rlhp.types import PathLike, prefixed

log = logging.getLogger(__name__)


class Fit(Accuracy):
    labels: int


def has_only_video(run: PathLike) -> bool:
    with RunFolder.open(run).connect() as db:
        stored = environment.stored_spaces(db)
    return stored is not None and not any(spaces.step_bytes(spaces.from_json(one)) for one in stored.json)


def _of_video(run: PathLike, settings: Mapping[str, Any]) -> Fit:
    """With no states there is no reward for an agent, only the one that ranks the episodes."""
    if settings:
        raise InputError("This run has only video, which rlhp score fits. Give the settings to that.")
    found = scoring.as_json(*scoring.score(run, {}))
    return Fit(
        labels=found["labels"],
        accuracy=found["accuracy"],
        accuracy_count=found["accuracy_count"],
        accuracy_interval=found["accuracy_interval"],
    )


def fit(run: PathLike, settings: Mapping[str, Any]) -> Fit:
    """It is the run's reward until the next round. `settings` hold for this fit only, and the database is only read."""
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
        given, stored, last = labels.training_set(db), environment.stored_spaces(db), rounds.last_round(db)
        if not given or stored is None:
            raise InputError(f"{run} has no labels to fit. Give some with rlhp train, or use rlhp import.")
        env_spaces = spaces.from_json(stored.json[0]), spaces.from_json(stored.json[1])
        if has_only_video(run):
            return _of_video(run, settings)
        steps = clips.outline(db, given[0].left_clip)[0]
        require_room(need_to_fit(config, env_spaces, pairs=len(given), clip_steps=steps))
        make_net = functools.partial(make_reward, env_spaces, config.reward, seed=config.seed)
        encoded = EncodedClips(db, (net := make_net()).encode)
        data, everything = (
            encoded.dataset(given),
            encoded.dataset(given, episodes.automatic_pairs(db), marks.training_set(db)),
        )
    if is_python_object(own.reward.kind):  # which no command could fit again
        log.warning("This is only a comparison. The run keeps its own reward, %s.", own.reward.kind)
    else:
        net.fit(everything)
        state, after_round = prefixed("reward", net.state_dict()), last.number if last else 0
        Checkpoint.of(env_spaces, config, state, steps=0, after_round=after_round).write(folder.fitted_reward)
    with folder.connect() as db:
        ids = sorted({clip for one in given for clip in (one.left_clip, one.right_clip)})  # in the order of `data`
        hits = held_out_hits(make_net, data, (clips.load_clip(db, one) for one in ids), seed=config.seed)
    return Fit(labels=len(given), **accuracy_of(hits))
