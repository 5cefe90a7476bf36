"""Teach a reinforcement-learning agent by saying which of two clips is better.

The names in `__all__` are the whole public API. Each is imported on first use, so `import rlhp` is quick
and `open_run` never loads torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from rlhp.errors import require_posix

if TYPE_CHECKING:
    from rlhp.api.learned import LearnedReward
    from rlhp.api.models import evaluate, load_policy, load_reward
    from rlhp.api.runs import Run, open_run
    from rlhp.api.training import imitate, train
    from rlhp.app.notebook import NotebookGatherer
    from rlhp.config.schema import Config
    from rlhp.errors import RlhpError
    from rlhp.interfaces import QuerySelector, RewardModel
    from rlhp.queries.teachers import SyntheticGatherer
    from rlhp.types import Choice, Clip, Comparison, Quit, Undo

_HOMES = {
    "Choice": "rlhp.types",
    "Clip": "rlhp.types",
    "Comparison": "rlhp.types",
    "Config": "rlhp.config.schema",
    "LearnedReward": "rlhp.api.learned",
    "NotebookGatherer": "rlhp.app.notebook",
    "QuerySelector": "rlhp.interfaces",
    "Quit": "rlhp.types",
    "RewardModel": "rlhp.interfaces",
    "RlhpError": "rlhp.errors",
    "Run": "rlhp.api.runs",
    "SyntheticGatherer": "rlhp.queries.teachers",
    "Undo": "rlhp.types",
    "evaluate": "rlhp.api.models",
    "imitate": "rlhp.api.training",
    "load_policy": "rlhp.api.models",
    "load_reward": "rlhp.api.models",
    "open_run": "rlhp.api.runs",
    "train": "rlhp.api.training",
}
__all__ = [
    "Choice",
    "Clip",
    "Comparison",
    "Config",
    "LearnedReward",
    "NotebookGatherer",
    "QuerySelector",
    "Quit",
    "RewardModel",
    "RlhpError",
    "Run",
    "SyntheticGatherer",
    "Undo",
    "evaluate",
    "imitate",
    "load_policy",
    "load_reward",
    "open_run",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rlhp' has no attribute {name!r}")
    if _HOMES[name].startswith("rlhp.api."):
        require_posix()
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
