"""An export's reward.py. rlhp writes it, and never runs it."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

NAME = "reward.py"
TOP = '''# The learned reward, from rlhp. It needs only NumPy, and also takes torch tensors on any device.
#
{formula}

import sys

import numpy as np


def reward(observations, actions, next_observations, terminated, terms=None):
    """The rewards of N steps, of shape (N,). Give the values as the environment's step() gave them."""
    xp, array, precise = _library(actions)
{body}


def _library(like):
    """NumPy or torch; a function that makes its arrays, as the 32-bit numbers that the reward was learned on; and one
    that widens those for the sums."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(like, torch.Tensor):
        return np, lambda values: np.asarray(values, np.float32), lambda values: values.astype(float)
    device = like.device
    wide = torch.float32 if device.type == "mps" else torch.float64
    return torch, lambda one: torch.as_tensor(one, dtype=torch.float32, device=device), lambda one: one.to(wide)
'''
PART = '''

def _part(value, path):
    """Of a dict or a tuple, which may be nested: "a/b" is value["a"]["b"]."""
    for key, part in value.items() if hasattr(value, "items") else enumerate(value):
        if path == str(key):
            return part
        if path.startswith(f"{key}/"):
            return _part(part, path[len(str(key)) + 1 :])
    raise KeyError(path)
'''


def remark(text: str) -> str:
    """Someone's text, which must not end the comment that it is in."""
    return "".join(char if char.isprintable() else " " for char in text)


def own_terms(names: Sequence[str]) -> list[str]:
    """The lines that make `own`, of shape (N, names)."""
    return [
        "if terms is None:",
        f"    raise ValueError({f'Add terms=, a dict with N numbers under each of {list(names)}.'!r})",
        f"names = {list(names)!r}",
        'is_dict = hasattr(terms, "items")',
        "own = xp.stack([array(_part(terms, name)).reshape(-1) for name in names], 1) if is_dict else array(terms)",
    ]


def write(into: Path, formula: Sequence[str], body: Sequence[str], constants: Mapping[str, np.ndarray]) -> None:
    text = TOP.format(
        formula="\n".join(f"# {remark(line)}".rstrip() for line in formula),
        body=textwrap.indent("\n".join(body), "    "),
    )
    text += PART * ("_part(" in text) + "\n\n# The numbers that were fitted.\n" * bool(constants)
    for name, values in constants.items():
        listed = ", ".join(
            np.format_float_scientific(one, trim="-") if values.dtype.kind == "f" else str(one)
            for one in values.ravel()
        )
        shaped = f".reshape{values.shape}" * (values.ndim > 1)
        text += (
            textwrap.fill(
                f"{name} = np.{values.dtype}([{listed}]){shaped}", 120, subsequent_indent="    ", break_on_hyphens=False
            )
            + "\n"
        )
    (into / NAME).write_text(text, encoding="utf-8")


def write_weights(into: Path, weights: Mapping[str, float]) -> None:
    """For a reward that is nothing but the user's own terms."""
    formula = ["reward =", *(f"    {weight:+.4g} * {name}" for name, weight in weights.items())]
    sums = [
        f"total = total + {weight!r} * own[:, {at}]  # {remark(name)}"
        for at, (name, weight) in enumerate(weights.items())
    ]
    write(into, formula, [*own_terms(list(weights)), "own, total = precise(own), 0", *sums, "return total"], {})
