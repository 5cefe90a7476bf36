"""Metrics for TensorBoard, where it is installed."""

import contextlib
import importlib.util
from collections.abc import Iterator

from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat

from rlhp.storage.folder import RunFolder
from rlhp.storage.rounds import Round


@contextlib.contextmanager
def open_logger(folder: RunFolder) -> Iterator[Logger]:
    """SB3's logger, so that PPO's own figures and a callback's go there too."""
    installed = importlib.util.find_spec("tensorboard") is not None
    logger = Logger(None, [TensorBoardOutputFormat(str(folder.logs / "tensorboard"))] if installed else [])
    with contextlib.closing(logger):
        yield logger


def log_round(logger: Logger, finished: Round) -> None:
    for name, value in finished.metrics.items():
        if value is not None and name != "steps":
            logger.record(f"rlhp/{name}", value)
    logger.dump(finished.steps)
