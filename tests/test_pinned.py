"""A seeded run of each algorithm ends with the weights that it did. Learning changes only when that is meant.

After such a change, run the benchmarks, and then: python tests/test_pinned.py
A near tie between two terms could fall either way on another processor, so terms are left to test_terms.py.
"""

import json
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import safetensors.numpy
import toys
from helpers import quick, save_episodes

import rlhp


class Grainy(toys.Panel):
    """In a plain picture, most of the reward's features would be constant."""

    def observe(self):
        return super().observe() | {"picture": self.np_random.integers(self.level + 1, size=(9, 14, 1), dtype="u1")}


PINS = Path(__file__).with_name("pinned.json")
DEMOS = {"demos": "demos.npz"}
BY_LOT = {"queries": {"selector": "random"}}  # where states are continuous, rounding could tip the choice of a pair
# Each case is one or more calls on one run.
CASES = {
    "preferences": [{}],
    "continuous": [{"env": "Pendulum-v1", "steps": 1024} | BY_LOT],
    "dict with an image": [{"env": Grainy, "episode_steps": 40, "steps": 512}],
    "rare goal": [{"env": "toys:Summit-v0", "labels": 20, "queries": {"explore": 0.4}}],
    "resumed with more labels": [{"env": "Pendulum-v1", "steps": 512, "labels": n} | BY_LOT for n in (4, 12)],
    "sac": [{"env": "Pendulum-v1", "agent": "sac", "steps": n, "sac": {"net_arch": [16]}} for n in (256, 512)],
    "from demonstrations": [DEMOS | {"steps": 512}],
    "expert": [{"algorithm": "expert", "env": "Pendulum-v1", "steps": 1024}],
    "expert with a rare goal": [{"algorithm": "expert", "env": "toys:Summit-v0", "steps": 8192}],
    "bc": [DEMOS | {"algorithm": "bc"}],
    "gail": [DEMOS | {"algorithm": "gail", "env": "toys:Fuse-v0", "steps": 1024}],
}


def save_demos(path):
    """Each of 5 levels has a mix of actions, so that cloning settles on one answer."""
    return save_episodes(path, obs=np.arange(78, dtype=np.float32)[:, None] % 5 / 4)


@mock.patch(
    "rlhp.teaching.algorithms.pretraining.CLONING_STEPS", 30
)  # over all of them, processors' roundings grow apart
def trained_tensors(case, folder):
    for settings in CASES[case]:
        demos = {"demos": save_demos(folder / "demos.npz")} if "demos" in settings else {}
        labeler = {} if "algorithm" in settings else {"labeler": "synthetic", "reward": {"max_terms": 0}}
        rlhp.train(folder / "run", quick(**settings | demos | labeler))
    return safetensors.numpy.load_file(max((folder / "run" / "checkpoints").iterdir()))


def fingerprint(tensors):
    """Random projections of the last layers, as shares of their length."""
    projections = {}
    for name in ("policy/action_net.weight", "policy/value_net.weight", "policy/actor.mu.weight", "reward/head"):
        if name in tensors:
            weights = tensors[name].ravel().astype(float)
            directions = np.random.default_rng(0).normal(size=(3, len(weights)))
            projections[name] = (directions @ weights / np.linalg.norm(weights)).round(4).tolist()
    return projections


@pytest.mark.parametrize("case", CASES)
def test_a_seeded_run_ends_with_the_pinned_weights(tmp_path, case):
    found, pinned = fingerprint(trained_tensors(case, tmp_path)), json.loads(PINS.read_text())[case]
    assert found == {name: pytest.approx(values, abs=0.05) for name, values in pinned.items()}  # processors differ


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        pins = {case: fingerprint(trained_tensors(case, Path(tempfile.mkdtemp(dir=scratch)))) for case in CASES}
    PINS.write_text("{\n" + ",\n".join(f"  {json.dumps(case)}: {json.dumps(pins[case])}" for case in pins) + "\n}\n")
