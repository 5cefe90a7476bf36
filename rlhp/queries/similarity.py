"""Find the clips that look most like a marked stretch. It goes by the steps alone, so it suits any reward model."""

from collections.abc import Iterable, Sequence

import numpy as np

from rlhp.envs.flattening import flattener
from rlhp.envs.spaces import Space, images_in
from rlhp.types import Clip, transitions

MOST_COLUMNS, MOST_STEPS = 256, 32


def most_similar(
    stretch: Clip, batches: Iterable[Sequence[Clip]], spaces: tuple[Space, Space], *, count: int
) -> list[Clip]:
    """Nearest first. Only the best so far are kept, since all the batches together may not fit in memory."""
    best: list[Clip] = []
    for batch in batches:
        clips = [*best, *batch]
        best = [clips[at] for at in distances(stretch, clips, spaces).argsort(kind="stable")[:count]]
    return best


def distances(stretch: Clip, clips: Sequence[Clip], spaces: tuple[Space, Space]) -> np.ndarray:
    """(clips,): the mean over the stretch's steps of the distance to a clip's nearest, in standard deviations."""
    marked, candidates = _steps(stretch, spaces), [_steps(clip, spaces) for clip in clips]
    marked = marked[_some(len(marked), MOST_STEPS)]
    scale = np.concatenate([marked, *candidates]).std(0) + 1e-9
    return np.array([np.linalg.norm((marked[:, None] - one) / scale, axis=2).min(1).mean() for one in candidates])


def _steps(clip: Clip, spaces: tuple[Space, Space]) -> np.ndarray:
    """(steps, columns): each step's action, and the observation that it led to."""
    _, actions, after = transitions(clip)
    pictures = [(after if key is None else after[key]).reshape(len(clip), -1) for key in images_in(spaces[0])]
    parts = [flattener(spaces[0])(after), flattener(spaces[1])(actions), *pictures]
    return np.concatenate([part[:, _some(part.shape[1], MOST_COLUMNS)] for part in parts], axis=1, dtype=float)


def _some(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
