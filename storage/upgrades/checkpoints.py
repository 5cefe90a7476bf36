"""A checkpoint of format 1 or 2, as today's. Its default reward pays what it paid, and is as unsure.

There, each member of the ensemble had a row of weights for [1, the inputs, its cosines]. A reward of format 2 went on
with [its progress units, terminated times [1, the jolt, its cosines]], and kept the marks' units apart.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlhp.types import prefixed, under

EXTRACTOR_NAMES = ("Senses",)  # in a callback's zip. rlhp/learning has the modules that those pickled
NO_TERMS = b"[[]]"


def about(old: Mapping[str, Any]) -> dict[str, Any]:
    """Format 1 saved no phase."""
    return {"phase": "train", **old}


def default_reward(old: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    (inputs, cosines), members = old["hidden_weight"].shape, len(old["head"])
    marks = under("local", old) or {name: np.empty((0, inputs), np.float32) for name in ("centre", "precision")}
    units = len(marks["centre"])
    followed, progress = np.unique(old.get("followed", np.empty((members, 0), int)), return_inverse=True)
    endings = 1 + inputs + cosines
    first_progress = endings + 2 + cosines
    first_unit = first_progress + len(followed)

    centre, samples = np.zeros(first_unit + units), []
    for member, own in enumerate(np.arange(cosines).reshape(members, cosines // members)):
        places = [np.arange(1 + inputs), 1 + inputs + own]
        if "followed" in old:
            places += [
                first_progress + progress.reshape(members, -1)[member],
                endings + np.arange(2),
                endings + 2 + own,
            ]
        at, weights = np.concatenate(places), np.zeros((len(centre), 1 + old["draws"].shape[2]))
        centre[at] = old["centre"][member]
        np.add.at(weights, at, _head_and_samples(old, member))
        if units:
            weights[first_unit:] = _head_and_samples(marks, member)
        samples.append(weights)

    numbers = {
        "frequencies": old["hidden_weight"],
        "phases": old["hidden_phase"],
        "centre": centre,
        "head": np.mean(samples, axis=0)[:, 0],
        "samples": np.hstack([one[:, 1:] for one in samples]) * old["draws"].any(),
        "bounds": np.empty((2, 0)),
    } | prefixed("marks", {"centre": marks["centre"], "precision": marks["precision"], "share": np.zeros(units)})
    kept = {name.replace("retinas.", "filters."): one for name, one in old.items() if name.startswith("retinas.")}
    kept |= {name: old[name] for name in ("mean", "inverse_std", "scale")}
    made = {name: array.astype(np.float32) for name, array in numbers.items()}
    return kept | made | {"followed": followed, "terms": np.frombuffer(NO_TERMS, np.uint8)}


def _head_and_samples(arrays: Mapping[str, np.ndarray], member: int) -> np.ndarray:
    """(features, 1 + samples). A sample was stored less the head."""
    return arrays["head"][member][:, None] + np.pad(arrays["draws"][member], ((0, 0), (1, 0)))
