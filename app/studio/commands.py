"""The command behind each of the studio's buttons. Paths are from the studio's folder."""

import json
from pathlib import Path

from sqlite_utils import Database

from rlhp.app.studio.jobs import Arguments, option, path_argument
from rlhp.config import Config, changed_keys, flatten, is_python_object, needs_python, uses
from rlhp.storage import comparison, labels
from rlhp.storage.kinds import kind_of

HOW_IT_LEARNS = ("agent", "ppo.", "sac.", "reward.", "queries.", "subprocesses")


def environment(env: str, agent: str, seconds: float | None) -> list[str]:
    """The options that a check and a new run share."""
    chosen = [*option("--env", env), *(("--agent", agent) if agent != Config().agent else ())]
    return [*chosen, "--set", f"video.seconds={seconds:g}"] if seconds else chosen


def _task(text: str) -> list[str]:
    return option("--task", text) if (text := text.replace("\0", "").strip()) else []


def new_run(name: str, chosen: Arguments, *, task: str, budget: int, steps: int) -> list[Arguments]:
    return [["train", path_argument(name), *chosen, *_task(task), "--labels", str(budget), "--steps", str(steps)]]


def new_ranking(name: str, recordings: str, *, task: str, budget: int) -> list[Arguments]:
    run = path_argument(name)
    return [["import", run, path_argument(recordings)], ["label", run, *_task(task), "--labels", str(budget)]]


def new_comparison(name: str, sources: tuple[str, str], *, env: str | None, task: str, budget: int) -> list[Arguments]:
    named = option("--env", env) if env else []
    return [["compare", *map(path_argument, (name, *sources)), *named, *_task(task), "--labels", str(budget)]]


def resume(name: str, db: Database, config: Config) -> list[str] | None:
    """None where only Python can, or where there is neither an environment nor an episode."""
    if contest := comparison.stored(db):
        return contest.arguments(Path(path_argument(name)))
    if kind_of(db, config) == "recordings":
        return ["label", path_argument(name)]
    return None if needs_python(config) or config.env is None else ["train", path_argument(name)]


def raised(db: Database, config: Config, *, more: int) -> dict[str, int]:
    """The label budget with so many more, or in a run that takes no labels, the step budget."""
    if kind_of(db, config) == "no labels":
        return {"steps": config.steps + more}
    return {"labels": max(config.labels, labels.totals(db)[0]) + more}


def go_on(resuming: Arguments, db: Database, config: Config, *, more: int) -> list[Arguments]:
    """A run's further labels are asked in the page, whoever gave those so far."""
    [(key, budget)] = raised(db, config, more=more).items()
    people = config.labeler != "browser" and kind_of(db, config) == "preferences"
    return [[*resuming, f"--{key}", str(budget), *(("--labeler", "browser") if people else ())]]


def branch(name: str, new: str, db: Database, config: Config, *, seed: int, more: int, steps: int) -> list[Arguments]:
    """A new run from the labels and marks of this one, which learns as this one does."""
    run, budget = path_argument(new), ["--labels", str(max(labels.totals(db)[0] + more, 1))]
    if kind_of(db, config) == "recordings":
        return [["import", run, path_argument(name)], ["label", run, *budget]]
    values = flatten(config)
    kept = [key for key in changed_keys(config) if key.startswith(HOW_IT_LEARNS) and uses(config, key)]
    sets = [f"{key}={json.dumps(values[key])}" for key in kept if not is_python_object(str(values[key]))]
    learning = ["--steps", str(steps), "--seed", str(seed)]
    learning += [word for one in sets for word in ("--set", one.replace('"', ""))]
    return [["import", run, path_argument(name)], ["train", run, *budget, *learning]]
