"""The default reward's tensors of formats 1 and 2, as today's. It pays what it paid, and is as unsure.

There, each member of the ensemble had a row of weights for [1, the inputs, its cosines]. A reward of format 2 went on
with [its progress units, terminated times [1, the jolt, its cosines]], and kept the marks' units apart.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from rlhp.rewards.random_features import terms_as_bytes
from rlhp.types import prefixed, under


def upgraded(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    old = {name: tensor.numpy() for name, tensor in state.items()}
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
    kept = {name.replace("retinas.", "filters."): one for name, one in state.items() if name.startswith("retinas.")}
    kept |= {name: state[name] for name in ("mean", "inverse_std", "scale")}
    made = {name: torch.tensor(array, dtype=torch.float32) for name, array in numbers.items()}
    return kept | made | {"followed": torch.tensor(followed), "terms": torch.tensor(terms_as_bytes([()]))}


def _head_and_samples(arrays: Mapping[str, np.ndarray], member: int) -> np.ndarray:
    """(features, 1 + samples). A sample was stored less the head."""
    return arrays["head"][member][:, None] + np.pad(arrays["draws"][member], ((0, 0), (1, 0)))
