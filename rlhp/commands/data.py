"""Data into a run, and a whole run to and from a remote copy."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from rlhp.commands import importing
from rlhp.config.merging import flatten, updated
from rlhp.config.schema import ENVIRONMENT, Config
from rlhp.envs import spaces
from rlhp.envs.display import inspected
from rlhp.envs.factory import EnvFactory
from rlhp.errors import InputError, RlhpError
from rlhp.exchange.agreement import agree
from rlhp.exchange.demonstrations import without_time_feature
from rlhp.exchange.label_tables import Side
from rlhp.models.paths import on_disk
from rlhp.storage import files, remote_runs, snapshots
from rlhp.storage.environment import Spaces
from rlhp.storage.folder import RunFolder
from rlhp.storage.remote import Remote, is_url
from rlhp.storage.transfer import Tally
from rlhp.types import Episodes, PathLike, Track, untracked


def import_files(
    run: PathLike,
    places: Sequence[PathLike],
    settings: Mapping[str, Any],
    *,
    one_means: Side | None,
    trust: bool,
    track: Track = untracked,
) -> Tally:
    folder, drop = RunFolder.at(run), Config(**settings).imitation.drop_time_feature
    if folder.exists:
        stored = folder.read_config()
        before, asked = flatten(stored), flatten(updated(stored, settings))
        if other := [key for key in before if before[key] != asked[key] and not key.startswith("imitation.")]:
            way = "train" if stored.env else "train, or with rlhp label"
            raise InputError(f"{run} exists, and an import leaves its settings alone. Set {other[0]} with rlhp {way}.")

    def prepare(found: Episodes) -> Episodes:
        return without_time_feature(found, "the episodes") if drop else found

    def check(config: Config, stored: Spaces) -> None:
        named = [key for key in ENVIRONMENT if key in settings]
        if named and config.env and (found := _spaces_of(config, named=ENVIRONMENT if trust else named)):
            try:
                agree(stored, found, name=f"{config.env}, with this {named[0]},")
            except InputError as error:
                raise InputError(
                    f"{error}\nNothing was imported. To carry the labels over to other observations, import them "
                    "without that setting, and then give it to rlhp train."
                ) from None

    with contextlib.ExitStack() as stack:
        paths = [stack.enter_context(on_disk(place)) for place in places]
        addresses = {path: str(place) for path, place in zip(paths, places, strict=True) if is_url(place)}
        options = importing.Options(one_means, trust, prepare, track, addresses, check)
        tally = importing.import_files(folder, paths, settings, options)
    files.remove_orphans(folder.path)
    with folder.connect() as db:
        snapshots.Snapshots(folder, db).take()
    return tally


def _spaces_of(config: Config, *, named: Sequence[str]) -> Spaces | None:
    """None where the environment cannot be made on this machine, which an import does not need."""
    try:
        with inspected(EnvFactory.of(config, named=named)) as env_info:
            return Spaces(list(map(spaces.to_json, env_info.spaces)))
    except RlhpError:
        return None


def push(run: PathLike, url: str) -> remote_runs.Moved:
    return remote_runs.push(RunFolder.open(run), Remote(url))


def pull(url: str, run: PathLike) -> remote_runs.Moved:
    return remote_runs.pull(Remote(url), RunFolder.at(run))


def restore(run: PathLike) -> snapshots.Restored:
    return snapshots.restore(RunFolder.at(run))
