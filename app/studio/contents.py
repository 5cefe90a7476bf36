"""What lies below the studio's folder. The page offers no other path, so none that is chosen there leads outside it."""

import ast
import contextlib
import os
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from rlhp.errors import InputError
from rlhp.exchange import exports
from rlhp.recordings.readers import lerobot
from rlhp.video.probe import is_video

MOST_FOLDERS = 10_000
MOST_MODULES, MODULE_BYTES = 500, 10**6
LONGEST_NAME = 150
PASSED_OVER = ("__pycache__", "__MACOSX", "node_modules", "site-packages")
BY_THE_LOOK = re.compile(
    rb"""\bregister\(\s*(?:id\s*=\s*)?["']([\w./-]+)["']|^class (\w+)\([\w.]*Env\b""", re.MULTILINE
)
NAME_PART = re.compile(r"\w[\w .,=+-]*(?<! )")


@dataclass
class Contents:
    """Paths from the studio's folder."""

    runs: list[str] = field(default_factory=list)  # and comparisons
    agents: list[str] = field(default_factory=list)  # exports and zips
    recordings: list[str] = field(default_factory=list)
    modules: list[str] = field(default_factory=list)
    whole: bool = True  # False: there were too many folders to look into


def scan(root: Path) -> Contents:
    """The nearest folders first. It follows no link, and enters no run, export, data set or Python environment."""
    found, waiting = Contents(), deque([Path()])
    for _ in range(MOST_FOLDERS):
        if not waiting:
            return found
        files, folders = _listing(root / (place := waiting.popleft()))
        name = place.as_posix()
        if "run.db" in files or ("config.toml" in files and "snapshots" in folders):
            found.runs.append(name)
        elif exports.MANIFEST in files and place.name:
            found.agents += [name] if exports.POLICY in files else []
        elif "meta" in folders and lerobot.is_lerobot(root / place):
            found.recordings.append(name)
        elif "pyvenv.cfg" not in files and "conda-meta" not in folders:
            if any(map(is_video, files)):  # an import takes the videos of the folders below too
                above = (one.as_posix() for one in (place, *place.parents[:-1]))
                found.recordings += [one for one in above if one not in found.recordings]
            found.modules += [(place / one).as_posix() for one in files if one.endswith(".py")]
            found.agents += [(place / one).as_posix() for one in files if one.endswith(".zip")]
            waiting += (place / one for one in folders if one not in PASSED_OVER)
    found.whole = not waiting
    return found


def _listing(folder: Path) -> tuple[list[str], list[str]]:
    """Its files and its folders. A name that is not text could be neither shown nor chosen."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        seen = sorted(
            (one for one in entries if one.name.isprintable() and one.name[0] != "."), key=lambda one: one.name
        )
        files = [one.name for one in seen if one.is_file(follow_symlinks=False)]
        return files, [one.name for one in seen if one.is_dir(follow_symlinks=False)]
    return [], []


def environments_in(root: Path, modules: list[str]) -> list[str]:
    """As `module:Name`. The files are read, and not run."""
    importable = [name for name in modules if all(map(str.isidentifier, Path(name).with_suffix("").parts))]
    return [
        f"{'.'.join(Path(name).with_suffix('').parts).removesuffix('.__init__')}:{env}"
        for name in importable[:MOST_MODULES]
        for env in dict.fromkeys(_defined_in(root / name))
    ]


def _defined_in(path: Path) -> Iterator[str]:
    """The ids that it registers, and its classes that descend from one whose name ends in Env."""
    try:
        source = path.read_bytes() if path.stat().st_size <= MODULE_BYTES else b""
    except OSError:
        return
    try:
        tree = ast.parse(source)
    except (
        SyntaxError,
        ValueError,
        RecursionError,
    ):  # it is offered all the same, so that the check says what is wrong
        yield from (b"".join(found).decode() for found in BY_THE_LOOK.findall(source))
        return
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and ast.unparse(call.func).rpartition(".")[2] == "register":
            given = {one.arg: one.value for one in call.keywords}
            env_id = given.get("id", *call.args[:1]) if call.args or "id" in given else None
            if isinstance(env_id, ast.Constant) and isinstance(env_id.value, str) and ":" not in env_id.value:
                yield from [env_id.value] if "entry_point" in given or len(call.args) > 1 else []
    classes = list[str]()
    for node in (one for one in tree.body if isinstance(one, ast.ClassDef)):
        bases = (ast.unparse(base).partition("[")[0] for base in node.bases)
        if any(base.endswith("Env") or base in classes for base in bases):
            classes.append(node.name)
    yield from classes


def new_name(root: Path, typed: str) -> str:
    """For a new run. Refuses one that would lie outside `root`, be hidden, or be in the way of something."""
    parts = (name := typed.strip().rstrip("/")).split("/")
    if len(name.encode(errors="replace")) > LONGEST_NAME or not all(map(NAME_PART.fullmatch, parts)):
        raise InputError(
            f"A name is a path inside this folder, such as runs/first, of up to {LONGEST_NAME} letters, digits, dashes "
            "and dots. Each part starts with a letter or a digit."
        )
    for count in range(1, len(parts) + 1):
        path, last = root.joinpath(*parts[:count]), count == len(parts)
        if path.is_symlink() or path.is_file() or (last and path.exists()):
            raise InputError(f"{'/'.join(parts[:count])} is there already. Choose another name.")
        if _is_not_entered(path) or parts[count - 1] in PASSED_OVER:
            raise InputError(f"A run cannot be kept in {'/'.join(parts[:count])}. Choose another name.")
    return name


def _is_not_entered(path: Path) -> bool:
    return any(
        (path / mark).exists() for mark in ("run.db", exports.MANIFEST, lerobot.INFO, "pyvenv.cfg", "conda-meta")
    )


def free_name(root: Path, wanted: str) -> str:
    names = (wanted if number == 1 else f"{wanted}-{number}" for number in range(1, 10**6))
    return next(name for name in names if not os.path.lexists(root / name))


def slug(text: str) -> str:
    return re.sub(r"\W+", "-", text).strip("-").lower()[:40] or "run"
