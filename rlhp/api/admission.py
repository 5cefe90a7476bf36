"""Whether a run may start, or go on, with the settings that it is given."""

import logging
from collections.abc import Mapping
from typing import Any

from rlhp.api.places import PathLike
from rlhp.config import ENVIRONMENT, Config, asks, env_name
from rlhp.envs import spaces
from rlhp.envs.survey import Survey
from rlhp.errors import InputError
from rlhp.exchange.importing import agree
from rlhp.storage import environment, labels, rounds, team
from rlhp.storage.database import require_sound
from rlhp.storage.folder import RunFolder
from rlhp.types import Gatherer

log = logging.getLogger(__name__)


def for_preferences(run: PathLike, settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """`train` resumes any run, but a run that asks for no labels must not seem to take a label budget."""
    folder = RunFolder.at(run)
    stored = folder.read_config().algorithm if folder.exists and "algorithm" not in settings else "preferences"
    if stored != "preferences" and {"labels", "labeler"} & set(settings):
        raise InputError(
            f"This run's algorithm is {stored}, which asks for no labels. "
            f"To go on from its agent by preference, run: rlhp train NEW_RUN --env ID --expert {run}"
        )
    return settings


def for_imitation(run: PathLike, settings: Mapping[str, Any]) -> Mapping[str, Any]:
    folder = RunFolder.at(run)
    if (settings.get("algorithm") or (folder.exists and folder.read_config().algorithm)) not in ("bc", "gail"):
        raise InputError("Say how to imitate, with --algorithm bc or --algorithm gail (in Python, algorithm=).")
    return settings


def require_usable(config: Config, gatherer: Gatherer | None, callback: Any) -> None:
    """Refuse what the algorithm would silently ignore."""
    algorithm, has_lessons = config.algorithm, bool(config.demos or config.expert)
    if algorithm in ("bc", "gail") and not has_lessons:
        raise InputError("There is nothing to imitate. Name the demonstrations with: --demos FILE")
    if algorithm == "expert" and has_lessons:
        raise InputError("An expert learns from the environment's reward alone. Leave out `demos` and `expert`.")
    if algorithm == "bc" and callback:
        raise InputError("BC takes no steps in the environment, so a callback would never fire. Leave it out.")
    if algorithm != "preferences" and gatherer is not None:
        raise InputError(f"This run's algorithm is {algorithm}, which asks for no labels. Leave the gatherer out.")


def require_compatible(folder: RunFolder, config: Config, found: Survey, *, asking: bool) -> environment.Spaces:
    """Refuse what would not fit the labels and the agent that the run already has. Returns the run's spaces."""
    given, last, stored = 0, None, None
    if folder.exists:
        with folder.connect() as db:
            require_sound(db, folder.database)
            given, last = len(labels.training_set(db)), rounds.last_round(db)
            stored = environment.stored_spaces(db)
    both = agree(stored, environment.Spaces(list(map(spaces.to_json, found.spaces))), name=str(env_name(config)))
    if config.algorithm == "preferences" and not (asking or given or config.demos or config.expert):
        raise InputError(
            f"{folder.path} has no labels to train from. Give some with --labeler browser, or use rlhp import."
        )
    if asking and not last and given >= config.labels:
        log.warning(
            "The run's %d labels already fill its budget, so none will be asked. Raise it with --labels.", given
        )
    if last:
        before = folder.read_config()
        if config.steps < min(last.steps, before.steps):
            raise InputError(f"This run has already trained for {last.steps:,} steps. --steps is the total: give more.")
        for key, old_value, value in (
            ("algorithm", before.algorithm, config.algorithm),
            ("seed", before.seed, config.seed),
            ("ppo.net_arch", before.ppo.net_arch, config.ppo.net_arch),
        ):
            if value != old_value:
                raise InputError(
                    f"This run's agent was trained with {key} = {old_value}, so it cannot go on with {value}. "
                    f"For a new agent from the same labels, first run: rlhp import NEW_RUN {folder.path}"
                )
    return both


def warn_of_surprises(folder: RunFolder, config: Config, found: Survey, *, teacher: bool) -> None:
    """What may be meant, but is more often a slip."""
    teacher = teacher and asks(config)
    if found.pays_nothing and (teacher or config.algorithm == "expert"):
        log.warning(
            "%s paid only 0 in a short trial. If it has no reward, %s has nothing to go by: label in the browser.",
            *(env_name(config), "the synthetic teacher" if teacher else "an expert"),
        )
    if not folder.exists:
        return
    with folder.connect() as db:
        trained, others, given = rounds.last_round(db), set(team.names(db)) - {"synthetic"}, labels.totals(db)[0]
    if teacher and others and given < config.labels:
        log.warning("The synthetic teacher's labels will join other labelers'. The Team view can leave them out.")
    before, now = folder.read_config(), config.model_copy(update={"env": env_name(config)})
    if trained and (changed := [key for key in ENVIRONMENT if getattr(before, key) != getattr(now, key)]):
        log.warning("The run has trained with another %s. Its agent and labels carry over as they are.", changed[0])
