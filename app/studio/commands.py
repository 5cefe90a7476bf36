"""The command behind each of the studio's buttons. Paths are from the studio's folder."""

import re
from collections.abc import Mapping
from typing import Any

import tomli_w
from sqlite_utils import Database

from rlhp.app.studio.jobs import Arguments, option, path_argument
from rlhp.config.derived import uses
from rlhp.config.merging import changed_keys, flatten
from rlhp.config.rules import is_python_object
from rlhp.config.schema import RULES, Config
from rlhp.kinds import kind_of
from rlhp.storage import labels


def environment(env: str, agent: str, seconds: float | None) -> list[str]:
    """The options that a check and a new run share."""
    chosen = [*option("--env", env), *(("--agent", agent) if agent != Config().agent else ())]
    return [*chosen, "--set", f"video.seconds={seconds:g}"] if seconds else chosen


def _task(text: str) -> list[str]:
    return option("--task", text) if (text := text.replace("\0", "").strip()) else []


def _sets(settings: Mapping[str, Any]) -> list[str]:
    """For an import, which makes a run with all of its settings or not at all. Each value is TOML."""
    return [word for key, value in settings.items() if value != "" for word in ("--set", f"{key}={_as_toml(value)}")]


def _as_toml(value: Any) -> str:
    """On one line. A plain word needs no quotes."""
    if isinstance(value, list):
        return f"[{','.join(tomli_w.dumps({'item': one}).partition('=')[2].strip() for one in value)}]"
    return re.sub(r'^"([a-z_]+)"$', r"\1", tomli_w.dumps({"value": value}).partition("=")[2].strip())


def new_run(name: str, chosen: Arguments, *, task: str, budget: int, steps: int) -> list[Arguments]:
    return [["train", path_argument(name), *chosen, *_task(task), "--labels", str(budget), "--steps", str(steps)]]


def new_ranking(name: str, recordings: str, *, task: str, budget: int) -> list[Arguments]:
    run = path_argument(name)
    settings = {"task": task.replace("\0", "").strip(), "labels": budget}
    return [["import", run, path_argument(recordings), *_sets(settings)], ["label", run]]


def new_comparison(name: str, sources: tuple[str, str], *, env: str | None, task: str, budget: int) -> list[Arguments]:
    named = option("--env", env) if env else []
    return [["compare", *map(path_argument, (name, *sources)), *named, *_task(task), "--labels", str(budget)]]


def resume(name: str, db: Database, config: Config) -> list[str] | None:
    """None where only Python can, or where there is neither an environment nor an episode."""
    return kind_of(db, config).resume_arguments(path_argument(name), db, config)


def go_on(resuming: Arguments, changes: Mapping[str, Any]) -> list[Arguments]:
    """In one command, what the button does by storing the changes and then resuming."""
    return [[*resuming, *(word for key, value in changes.items() for word in (f"--{key}", str(value)))]]


def branch(name: str, new: str, db: Database, config: Config, *, seed: int, more: int, steps: int) -> list[Arguments]:
    """A new run from the labels and marks of this one, which learns as this one does."""
    run, settings = path_argument(new), {"labels": max(labels.totals(db)[0] + more, 1)}
    if config.env is None:
        return [["import", run, path_argument(name), *_sets(settings)], ["label", run]]
    values = flatten(config)
    kept = [key for key in changed_keys(config) if RULES[key].describes == "learning" and uses(config, key)]
    settings |= {"steps": steps, "seed": seed} | {
        key: values[key] for key in kept if not is_python_object(str(values[key]))
    }
    return [["import", run, path_argument(name), *_sets(settings)], ["train", run]]
