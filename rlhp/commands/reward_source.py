"""The default reward as the lines of an export's reward.py."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from gymnasium import spaces as gym_spaces

from rlhp.envs.spaces import Space, is_image, parts
from rlhp.exchange import reward_file
from rlhp.exchange.reward_file import remark
from rlhp.models.checkpoints import Checkpoint
from rlhp.rewards.families import AT_REST
from rlhp.rewards.image_features import FEATURES
from rlhp.rewards.inputs import INPUT_LIMIT
from rlhp.rewards.random_features import RandomFeatures
from rlhp.rewards.terms.layout import Layout
from rlhp.rewards.terms.naming import formula_of
from rlhp.rewards.terms.source import number, source_of

REMAINDER = {
    "linear": "a weight on each standardised input",
    "cosines": "random Fourier features of those",
    "progress": "how much nearer to zero each number came",
    "marks": "bumps where you marked a stretch",
    "endings": "how and where the episode terminated",
}


def why_none(saved: Checkpoint) -> str | None:
    if (kind := saved.reward_settings.kind) != "random_features":
        return f"the reward model is {'an MLP ensemble' if kind == 'mlp' else 'your own'}"
    net = saved.reward()
    assert isinstance(net, RandomFeatures)
    return "the reward reads images" if net.encoder.readable.images else None


def write_reward(into: Path, saved: Checkpoint, names: list[str]) -> None:
    net = saved.reward()
    assert isinstance(net, RandomFeatures)
    head, features = float(net.scale) * net.weights.head.astype(float), net.features
    weights = {name: head[place] for name, place in features.places.items()}
    own = dict(zip(net.term_names, weights["own terms"].tolist(), strict=True))
    if net.encoder.is_terms_alone:
        return reward_file.write_weights(into, own)
    layout = Layout.of(net.spaces, observed=net.encoder.observed, terms=len(own), names=names)
    bias, constants = float(head[0] - head @ net.weights.centre), dict[str, np.ndarray]()
    formula, body = [f"reward = {bias:.4g}"], [*_inputs(net, constants), f"total = {number(bias)} + 0 * x[0]"]
    for term, weight, (low, high) in zip(features.terms.terms, weights["terms"], features.terms.bounds.T, strict=True):
        if weight:
            formula.append(f"    {weight:+.4g} * {formula_of(term, layout)}")
            body += [f"# {remark(formula_of(term, layout))}", f"value = {source_of(term)}"]
            body += [f"total = total + {number(weight)} * xp.clip(value, {number(low)}, {number(high)})"]
    for at, (name, weight) in enumerate(own.items(), -1 - len(own)):
        formula.append(f"    {weight:+.4g} * {name}")
        body.append(f"total = total + {number(weight)} * x[{at}]  # {remark(name)}")
    used = [name for name in REMAINDER if weights[name].any()]
    formula += ["    + a smooth remainder:", *(f"        {REMAINDER[name]}" for name in used)] * bool(used)
    formula += [
        "",
        "[...] is 1 where it holds and 0 where it does not, with a soft edge. Each term is kept within bounds.",
        "rlhp explain sums this up: it joins terms that are alike, and lists what a [...] adds as a term of its own.",
    ]
    reward_file.write(into, formula, [*body, *_remainder(net, used, constants), "return total"], constants)


def _flat(space: Space, batch: str) -> str:
    """As `flattener` gives it."""
    pieces = []
    for key, part in ((key, part) for key, part in parts(space).items() if not is_image(part)):
        values = f"array({batch if key is None else f'_part({batch}, {key!r})'}).reshape(len(actions), -1)"
        if not isinstance(part, gym_spaces.Discrete | gym_spaces.MultiDiscrete):
            pieces.append(values)
            continue
        counts = np.ravel(part.n if isinstance(part, gym_spaces.Discrete) else part.nvec)
        entries = np.arange(len(counts)).repeat(counts).tolist()
        listed = [
            value
            for first, count in zip(np.ravel(part.start), counts, strict=True)
            for value in range(first, first + count)
        ]
        pieces.append(f"array({values}[:, {entries}] == array({listed}))")
    blank = FEATURES * sum(map(is_image, parts(space).values()))
    pieces += [f"array(np.zeros((len(actions), {blank})))"] * bool(blank)
    return pieces[0] if len(pieces) == 1 else f"xp.hstack([{', '.join(pieces)}])"


def _inputs(net: RandomFeatures, constants: dict[str, np.ndarray]) -> Iterator[str]:
    yield from ("", "def flat(batch):", f"    return {_flat(net.spaces[0], 'batch')}", "")
    yield "before, after = flat(observations), flat(next_observations)"
    if not net.encoder.read.all():
        constants["READ"] = net.encoder.read.astype(np.float32)
        yield "before, after = (xp.where(array(READ) > 0, one, 0) for one in (before, after))"
    yield from reward_file.own_terms(net.term_names) if net.term_names else ()
    yield f"acted = {_flat(net.spaces[1], 'actions')}"
    has_own = bool(net.term_names)
    yield f"# A row for each input: where it ended, what changed, the action, {'your terms, ' * has_own}terminated."
    yield f"x = precise(xp.hstack([after, after - before, acted, {'own, ' * has_own}array(terminated)[:, None]])).T"
    yield f"before = x[:{(observed := net.encoder.observed)}] - x[{observed}:{2 * observed}]"


def _remainder(net: RandomFeatures, used: list[str], constants: dict[str, np.ndarray]) -> Iterator[str]:
    features, observed, scale = net.features, net.encoder.observed, number(float(net.scale))

    def constant(name: str, values: np.ndarray) -> str:
        constants[name] = values.astype(np.float32)
        return f"precise(array({name}))"

    def weighted(family: str, values: str, part: slice = slice(None)) -> str:
        own = constant(family.upper(), net.weights.head[features.places[family]][part])
        return f"rest = rest + {own} @ {values}"

    yield from (
        "",
        "# The smooth remainder.",
        f"unit, rest = {constant('INVERSE_STD', features.standardiser.inverse_std)}[:, None], 0",
    )
    mean = constant("MEAN", features.standardiser.mean)
    yield f"z = xp.clip((x[:-1] - {mean}[:, None]) * unit, -{INPUT_LIMIT}, {INPUT_LIMIT})"
    if "linear" in used:
        yield weighted("linear", "z")
    if {"cosines", "endings"} & set(used) and len(features.cosines):
        frequencies = features.cosines.frequencies.T
        read = np.argsort(frequencies == 0, axis=1, kind="stable")[:, : np.count_nonzero(frequencies, axis=1).max()]
        constants["INPUTS"] = read.astype(np.int64)
        sparse = constant("FREQUENCIES", np.take_along_axis(frequencies, read, 1))
        yield f"angles = ({sparse}[:, :, None] * z[INPUTS]).sum(1)"
        yield f"waves = xp.cos(angles + {constant('PHASES', features.cosines.phases)}[:, None])"
        yield weighted("cosines", "waves")
    if "progress" in used:
        constants["FOLLOWED"] = features.followed.astype(np.int64)
        yield f"nearer = (abs(before) - abs(x[:{observed}])) * unit[:{observed}]"
        yield weighted("progress", f"xp.clip(nearer[FOLLOWED], -{INPUT_LIMIT}, {INPUT_LIMIT})")
    if "marks" in used:
        centre, precision = (
            constant("CENTRES", features.local_units.centre),
            constant("PRECISIONS", features.local_units.precision),
        )
        yield f"distances = ({precision}[:, :, None] * (z - {centre}[:, :, None]) ** 2).sum(1)"
        yield weighted("marks", "xp.exp(-distances / 2)")
    if "endings" in used:
        first, second = map(number, net.weights.head[features.places["endings"]][:2])
        change = f"x[{observed}:{2 * observed}] * unit[{observed}:{2 * observed}]"
        yield f"jolt = xp.log(xp.sqrt((({change}) ** 2).sum(0) / {max(observed, 1)}) + {AT_REST})"
        yield f"rest = rest + ({first} + {second} * jolt) * x[-1]"
        yield from [weighted("endings", "waves * x[-1]", slice(2, None))] if len(features.cosines) else ()
    yield f"total = total + {scale} * rest"
