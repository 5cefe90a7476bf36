"""Whether the settings that say what the reward reads fit a run's spaces."""

from collections.abc import Sequence

from sqlite_utils import Database

from rlhp.config.rules import traits
from rlhp.config.schema import Config
from rlhp.envs import spaces
from rlhp.envs.names import require_names_for
from rlhp.envs.readable import Readable
from rlhp.errors import InputError
from rlhp.storage import environment


def require_readable(env_spaces: tuple[spaces.Space, spaces.Space], config: Config, names: Sequence[str]) -> None:
    require_names_for(env_spaces[0], names)
    if not traits(config).takes_labels:
        return
    Readable.of(env_spaces[0], config.reward, names)
    for key in ("terms", "off") if config.reward.kind != "random_features" else ():
        if getattr(config.reward, key):
            raise InputError(
                f"Only the default reward has terms, and this one is {config.reward.kind}. Use: --set reward.{key}=[]"
            )
    if config.reward.off:
        from rlhp.rewards.kinds import make_reward  # loads torch

        make_reward(env_spaces, config.reward, seed=0, names=names)


def stored_spaces(db: Database) -> tuple[spaces.Space, spaces.Space] | None:
    stored = environment.stored_spaces(db)
    return (spaces.from_json(stored.json[0]), spaces.from_json(stored.json[1])) if stored else None


def require_readable_in(db: Database, config: Config) -> None:
    if env_spaces := stored_spaces(db):
        require_readable(env_spaces, config, environment.names(db, config))
