"""Ray's working directory. Workers share no disk with the driver, so it holds what the trials need from there."""

import contextlib
import shutil
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rlhp.config.schema import Config
from rlhp.envs.factory import EnvFactory
from rlhp.errors import InputError, RlhpError
from rlhp.storage.files import with_folders
from rlhp.storage.remote import is_url
from rlhp.sweeps.plan import Trial, flat

MOST_BYTES = 500 * 10**6  # Ray's own limit is 512 MiB
LEFT_BEHIND = shutil.ignore_patterns(".*", "__pycache__", "tokens.json", "*.mp4")


def pack(trials: Sequence[Trial], named: Iterable[str], into: Path) -> dict[str, str]:
    """Returns where each `demos` or `expert` path now is, below `into`."""
    configs, moved = [Config(**trial.settings) for trial in trials], dict[str, str]()
    for module in _own_modules(configs):
        _copy(module, into / module.name)
    for name in named:
        if not _is_below_here(name):
            raise InputError(f"`files` names {name}, which is not a file or folder below the current one.")
        _copy(Path(name), into / name)
    for value in {one for config in configs for one in flat(config.env_kwargs).values() if isinstance(one, str)}:
        if _is_below_here(value) and Path(value).is_file():
            _copy(Path(value), into / value)
    for place in {
        place for config in configs for place in (config.demos, config.expert) if place and not is_url(place)
    }:
        path = Path(place).expanduser().absolute()
        if not path.exists():
            raise InputError(f"{place} does not exist. Paths in a sweep file start from the current folder.")
        home = Path("inputs", str(len(moved)))
        for part in _with_companions(path):
            _copy(part, into / home / part.name)
        moved[place] = str(home / path.name)
    if (size := sum(path.stat().st_size for path in into.rglob("*"))) > MOST_BYTES:
        raise InputError(
            f"The trials need {size / 10**6:,.0f} MB from this disk, and the limit is {MOST_BYTES // 10**6} MB. "
            "Give large demonstrations by URL, and install a large package on the workers."
        )
    return moved


def _is_below_here(name: str) -> bool:
    with contextlib.suppress(OSError, ValueError):
        return (
            not Path(name).is_absolute()
            and ".." not in Path(name).parts
            and bool(Path(name).name)
            and Path(name).exists()
        )
    return False


def _copy(source: Path, target: Path) -> None:
    with_folders(target)
    if source.is_dir():
        shutil.copytree(source, target, ignore=LEFT_BEHIND, dirs_exist_ok=True, copy_function=shutil.copyfile)
    else:
        shutil.copyfile(source, target)


def _with_companions(path: Path) -> Iterator[Path]:
    """An expert's zip needs its normaliser and its config."""
    yield path
    if path.suffix == ".zip":
        beside = (*path.parent.glob("*.yml"), *path.parent.glob("*vec*normalize*.pkl"), path.with_suffix(""))
        yield from filter(Path.exists, beside)


def _own_modules(configs: Sequence[Config]) -> set[Path]:
    """The modules and packages that are not installed, found by importing each environment here."""
    named, before = set[str](), set(sys.modules)
    for config in configs:
        entries: list[Any] = [
            config.env,
            *(one if isinstance(one, str) else one.get("class") for one in config.wrappers),
        ]
        named |= {str(entry).partition(":")[0].partition(".")[0] for entry in entries}
        with contextlib.suppress(RlhpError):  # that trial will report it, and the others go on
            source = EnvFactory.of(config).source
            named.add(str(getattr(source, "entry_point", "")).partition(":")[0].partition(".")[0])
    installed = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]
    found = set()
    for name in (named | set(sys.modules) - before) - {"rlhp"}:
        module = sys.modules.get(name) if "." not in name else None
        place = next(iter(getattr(module, "__path__", ())), None) or getattr(module, "__file__", None)
        if not place or "site-packages" in place or any(map(Path(place).is_relative_to, installed)):
            continue
        # A lone file brings its neighbours, since it may import them only once it runs.
        found |= {Path(place)} if Path(place).is_dir() else set(Path(place).parent.glob("*.py"))
    return found
