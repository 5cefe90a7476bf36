"""What a run is to imitate or start from: read and checked before anything is written."""

import contextlib
import logging
from collections.abc import Container
from pathlib import Path

from rlhp.config.derived import uses
from rlhp.config.merging import updated
from rlhp.config.rules import agent_section
from rlhp.config.schema import Config
from rlhp.envs.factory import EnvFactory
from rlhp.envs.info import EnvInfo
from rlhp.errors import InputError, RlhpError
from rlhp.exchange import exports
from rlhp.exchange.demonstrations import require_fit, without_time_feature
from rlhp.exchange.episodes import read_episodes
from rlhp.models.paths import on_disk, source_name
from rlhp.storage import episodes
from rlhp.storage.basis import stored_basis
from rlhp.storage.folder import RunFolder
from rlhp.storage.remote import is_url
from rlhp.teaching import plan
from rlhp.types import Demonstrations, Episodes

EXPERT_EPISODES = 10
log = logging.getLogger(__name__)


def load_demonstrations(
    folder: RunFolder, config: Config, env_factory: EnvFactory, env_info: EnvInfo, *, trust: bool
) -> Demonstrations | None:
    """A run keeps its own copy, so it resumes without the file."""
    stored, basis, before = None, None, Config()
    if folder.exists:
        with folder.connect() as db:
            stored, before = episodes.demonstrations(db), folder.read_config()
            basis = stored_basis(db, before)
    if basis:
        changed = plan.changed_settings(basis, config)
        if config.demos and config.demos == before.demos and "demos" not in changed:
            with contextlib.suppress(RlhpError):  # the file is no longer needed, whatever has become of it
                if not _is_gone(config, before) and not _reads_as(config, stored, trust):
                    log.warning("%s has changed. The run goes on with its own copy, as it first read it.", config.demos)
        if "expert" in changed or ("demos" in changed and not _reads_as(config, stored, trust)):
            raise InputError(
                f"This run's agent has already trained {'from other' if stored else 'without'} demonstrations. "
                f"Start a new run; to bring the labels along, first run: rlhp import NEW_RUN {folder.path}"
            )
        return Demonstrations(stored) if stored else None
    shown = None
    if config.demos:
        shown = stored if stored and _is_gone(config, before) else _read(config, trust)
        require_fit(shown, config.demos, env_factory.name, env_info)
    if not config.expert:
        return Demonstrations(shown) if shown else None

    from rlhp.agents.evaluation import demonstrate
    from rlhp.models.sources import open_source

    with open_source(config.expert, trust=trust) as source:
        suited = source.agent_settings(expert := source.policy((env_factory.name, env_info)))
    name = source_name(config.expert)
    return Demonstrations(
        shown or demonstrate(expert, env_factory, env_info, episodes=EXPERT_EPISODES, seed=config.seed, source=name),
        expert,
        suited,
    )


def suited_to_expert(config: Config, found: Demonstrations, chosen: Container[str]) -> Config:
    """An agent with another shape could only clone the expert, and one that looks less far ahead unlearns its skill."""
    for key, value in found.settings.get(section := agent_section(config), {}).items():
        if value is not None and f"{section}.{key}" not in chosen and uses(config, f"{section}.{key}"):
            with contextlib.suppress(InputError):  # it is past our limits
                config = updated(config, {section: {key: value}})
    return config


def _is_gone(config: Config, before: Config) -> bool:
    """A URL counts too: it is not fetched a second time."""
    return config.demos == before.demos and (is_url(config.demos) or not Path(config.demos or "").expanduser().exists())


def _reads_as(config: Config, stored: Episodes | None, trust: bool) -> bool:
    return bool(config.demos and stored and episodes.digest_of(_read(config, trust)) == episodes.digest_of(stored))


def _read(config: Config, trust: bool) -> Episodes:
    with on_disk(config.demos or "") as path:
        inside = exports.Export.open(path).episode_files if exports.is_export(path) else []
        shown = read_episodes(inside[0] if len(inside) == 1 else path, trust=trust)
    return without_time_feature(shown, config.demos) if config.imitation.drop_time_feature else shown
