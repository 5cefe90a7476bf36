"""StoredEvaluation runs, and set them side by side."""

import copy
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlhp.config.derived import asks
from rlhp.envs.spaces import Space
from rlhp.errors import InputError
from rlhp.storage import episodes, evaluations, labels, rounds
from rlhp.storage.evaluations import StoredEvaluation
from rlhp.storage.folder import RunFolder
from rlhp.sweeps.results import Result, Setting, group
from rlhp.teaching import plan

EPISODES = 10  # for a run that no sweep has scored
log = logging.getLogger(__name__)


class RandomPolicy:
    def __init__(self, actions: Space) -> None:
        self._actions = copy.deepcopy(actions)
        self._actions.seed(0)

    def predict(self, observation: Any, state: Any = None, episode_start: Any = (), deterministic: bool = False) -> Any:
        return np.array([self._actions.sample() for _ in episode_start]), None


def measure(folder: RunFolder, *, episodes: int, stochastic: bool = False) -> StoredEvaluation:
    """As `rlhp evaluate` would, beside random actions from the same starts."""
    from rlhp.agents.evaluation import evaluate
    from rlhp.models.sources import playing

    with playing(folder.path, {}, trust=False) as (policy, env_factory, env_info):
        ours = evaluate(policy, env_factory, env_info, episodes=episodes, seed=0, stochastic=stochastic)
        random = evaluate(
            RandomPolicy(env_info.action_space), env_factory, env_info, episodes=min(episodes, 32), seed=0
        )
    return StoredEvaluation(ours["mean_return"], random["mean_return"], episodes, ours["success_rate"])


def find_runs(folder: Path) -> list[RunFolder]:
    """The folder itself, or the runs anywhere below it."""
    if RunFolder(folder).exists:
        return [RunFolder.open(folder)]
    below = sorted(path for path in folder.glob("*/") if not path.name.startswith("."))
    return [
        run for path in below for run in ([] if path.is_symlink() and not RunFolder(path).exists else find_runs(path))
    ]


def report(folders: Sequence[Path], *, stochastic: bool = False) -> list[Setting]:
    runs: dict[Path, RunFolder] = {}
    for folder in folders:
        if not (found := find_runs(folder.expanduser())):
            raise InputError(f"{folder} {'holds no run' if folder.exists() else 'does not exist'}. Check the path.")
        runs |= {run.path.resolve(): run for run in found}
    results = []
    for run in runs.values():
        try:
            results.append(_result(run, stochastic=stochastic))
        except InputError as error:
            log.warning("%s is left out: %s", run.path, error)
    if not results:
        raise InputError("No run could be scored, so there is nothing to report.")
    return group(results)


def _result(folder: RunFolder, *, stochastic: bool) -> Result:
    with folder.connect() as db:
        config = folder.read_config()
        work = plan.outstanding(db, config, asking=asks(config))
        if work.steps or work.labels:
            raise InputError("it has not finished.")
        if work.changes:
            log.warning("%s is scored as it is, but its agent is out of date: %s.", folder.path, work.changes)
        shown = episodes.demonstrations(db)
        paid = (
            [np.nan if clip.true_rewards is None else clip.true_rewards.sum() for clip in shown.clips] if shown else []
        )
        demonstrated = float(np.mean(paid)) if paid and np.isfinite(paid).all() else None
        if (score := evaluations.stored_evaluation(db)) is None or stochastic:
            score = measure(folder, episodes=score.episodes if score else EPISODES, stochastic=stochastic)
        return Result(config, score, labels.totals(db)[0], rounds.all_rounds(db), demonstrated)
