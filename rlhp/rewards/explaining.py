"""What a fitted reward pays for, over some labelled clips."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from rlhp.bradley_terry import bradley_terry_loss
from rlhp.config.schema import RewardSettings
from rlhp.envs.readable import Readable
from rlhp.rewards.base import Encoded, PreferenceDataset, RewardNet
from rlhp.rewards.inputs import StepEncoder
from rlhp.rewards.random_features import RandomFeatures
from rlhp.rewards.summary import Candidate, Weighed, summarise
from rlhp.rewards.terms.grammar import Axis, Factor, Table, Term
from rlhp.rewards.terms.layout import Layout
from rlhp.rewards.terms.naming import name_of, subject_of
from rlhp.rewards.terms.off import code_of, switched_off
from rlhp.storage.explanation import Explained, Explanation
from rlhp.types import window

PIECES = 4  # of each clip. Whole clips would be too few to tell terms apart, and single steps are mostly jitter
MOST_CLIPS, MOST_POINTS, MOST_INPUTS = 128, 100, 256
MOSTLY = 0.75  # of a clip, in which a term's conditions must hold for the clip to be shown beside it
Summed = Callable[[np.ndarray], np.ndarray]  # from steps to pieces


def explain(
    net: RewardNet, clips: dict[int, Encoded], data: PreferenceDataset, settings: RewardSettings, names: Sequence[str]
) -> Explanation:
    """`clips` are by their numbers in the run. `data` has some of the labels."""
    default = net if isinstance(net, RandomFeatures) else None
    readable = Readable.of(net.spaces[0], settings, names)
    encoder = default.encoder if default else StepEncoder(net.spaces, np.random.default_rng(0), readable, ())
    layout = Layout.of(net.spaces, observed=encoder.observed, terms=len(net.term_names), names=names)
    raw = np.concatenate([one if default else encoder.clip(one) for one in clips.values()]).astype(float)
    edges = [np.unique(np.linspace(0, len(one), PIECES + 1).astype(int)) for one in clips.values()]
    pieces = [
        clip[start:stop] if default else window(clip, start, stop)
        for clip, own in zip(clips.values(), edges, strict=True)
        for start, stop in itertools.pairwise(own.tolist())
    ]
    steps, table = np.array(list(map(len, pieces))), Table(raw, encoder.observed)
    summed = functools.partial(np.add.reduceat, indices=steps.cumsum() - steps)
    plausible = _plausible(net, data)
    returns = (net.scale * torch.vstack([net.returns(pieces), net.sample_returns(pieces)[plausible]])).double().numpy()

    def candidate(term: Term, *, chosen: bool) -> Candidate:
        name = functools.partial(_name, term, layout, table)
        holds = np.prod([table[one] for one in term.conditions], axis=0) if term.conditions else None
        plotted = None if holds is None else np.array([summed(term._replace(baseline=0).values(table)), summed(holds)])
        return Candidate(name, summed(term.values(table)), code_of(term) if default else "", chosen, plotted)

    candidates = [candidate(term, chosen=True) for term in (_paid_terms(default, table) if default else ())]
    if not encoder.is_terms_alone:
        candidates += [candidate(term, chosen=False) for term in _inputs(layout, table, summed, returns[0], steps)]
    known = _known(default, raw, summed, settings, plausible) if default else []
    if raw[:, -1].any() and not encoder.is_terms_alone:
        lasting = Candidate(lambda liked: f"{'longer' if liked else 'shorter'}: the episode", steps.astype(float))
        known += [Weighed(lasting, _per_step(returns, steps, known, summed(raw[:, -1]) == 0))]
    found, unexplained = summarise(known, candidates, returns, steps)
    by_clip = functools.partial(np.add.reduceat, indices=np.cumsum([0, *(len(own) - 1 for own in edges[:-1])]))
    lengths, terms = by_clip(steps), []
    for one, share in found:
        plotted = one.candidate.plotted
        sums, held = map(by_clip, (one.candidate.values, steps) if plotted is None else plotted)
        shown = np.flatnonzero(held >= min(np.max(held / lengths), MOSTLY) * lengths)
        ids, rewards = np.array(list(clips))[shown].tolist(), (by_clip(returns[0]) / lengths)[shown]
        terms.append(explained(one, share, sums[shown] / (held[shown] + 1e-30), rewards, ids))
    off = {code: subject_of(term, layout) for code, term in switched_off(settings, layout).items()}
    return Explanation(terms, unexplained, {code: off.get(code, code) for code in settings.off}, names=list(names))


def _plausible(net: RewardNet, data: PreferenceDataset) -> list[int] | slice:
    """Where the answers are clear, Laplace's Gaussian reaches over to rewards that get them wrong. Those are left out:
    a sample must explain the answers at least half as well as the reward does, against coin tosses."""
    if not (isinstance(net, RandomFeatures) and len(data.pairs)):
        return slice(None)
    returns = torch.vstack([net.returns(data.clips), net.sample_returns(data.clips)])
    losses = bradley_terry_loss(returns[:, data.pairs[:, 0]] - returns[:, data.pairs[:, 1]], data.p_left, 0.05)
    kept = losses[1:] <= (losses[0] + len(data.pairs) * math.log(2)) / 2
    return kept.nonzero()[:, 0].tolist() if kept.sum() > len(kept) / 2 else slice(None)


def explained(
    one: Weighed, share: float, values: np.ndarray, rewards: np.ndarray, clips: Sequence[int | str | None]
) -> Explained:
    """`values` and `rewards` are those of each clip."""
    paid, points = values * one.weights[0], np.column_stack([values, rewards])[:: len(values) // MOST_POINTS + 1]
    extremes = (clips[int(paid.argmax())], clips[int(paid.argmin())]) if np.ptp(paid) else (None, None)
    low, high = one.interval or (None, None)
    shown = [(float(f"{x:.4g}"), float(f"{y:.4g}")) for x, y in points.tolist()]
    return Explained(one.name, float(one.weights[0]), low, high, share, one.candidate.code, shown, *extremes)


def _per_step(returns: np.ndarray, steps: np.ndarray, known: Sequence[Weighed], goes_on: np.ndarray) -> np.ndarray:
    """What a step is worth on average, beside the `known` parts."""
    rest = returns - sum(np.outer(one.weights, one.candidate.values) for one in known)
    return rest @ goes_on / max(steps @ goes_on, 1)


def _name(term: Term, layout: Layout, table: Table, liked: bool) -> str:
    factor = term.factor
    if factor.shape == "off" and (table[factor.quantity] >= factor.level).mean() > 0.9:  # it is hardly ever below
        term = term._replace(factor=Factor(factor.quantity))
    is_lone = isinstance(term.factor.quantity, Axis) and term.factor.shape == "plain"
    return name_of(term, layout, liked=liked, is_flag=is_lone and bool(np.isin(table[term.factor], (0, 1)).all()))


def _paid_terms(net: RandomFeatures, table: Table) -> Iterator[Term]:
    """A term with conditions is taken less its mean under them. What they add themselves is then a term of its own."""
    for term in net.features.terms.only(np.flatnonzero(net.weights.head[net.features.places["terms"]])).terms:
        if not term.conditions or term.progress:
            yield term
            continue
        holds = np.prod([table[condition] for condition in term.conditions], axis=0)
        yield term._replace(baseline=float(table[term.factor] @ holds / max(holds.sum(), 1e-9)))
        for condition in term.conditions:
            is_flag = condition.shape == "plain"
            yield Term(Factor(Axis(condition.quantity.axes[0].column)) if is_flag else condition)


def _inputs(layout: Layout, table: Table, summed: Summed, returns: np.ndarray, steps: np.ndarray) -> list[Term]:
    """Each number as it is. Of very many, those that go along with the reward the most."""
    columns = np.array([one for one in layout.inputs if isinstance(one, int)])
    columns = columns[np.ptp(table.raw[:, columns], axis=0) > 0]
    means = summed(table.raw[:, columns]) / steps[:, None]
    likeness = abs((returns / steps) @ (means - means.mean(0))) / (means.std(0) + 1e-30)
    return [Term(Factor(Axis(column))) for column in np.sort(columns[np.argsort(-likeness)[:MOST_INPUTS]]).tolist()]


def _known(
    net: RandomFeatures, raw: np.ndarray, summed: Summed, settings: RewardSettings, plausible: list[int] | slice
) -> list[Weighed]:
    """The parts whose weights the reward has itself: the user's own terms, and what the marks added."""
    places, steps = net.features.places, net.features.standardiser(raw)
    weights = float(net.scale) * np.column_stack([net.weights.head, net.weights.samples[:, plausible]]).astype(float)
    own = zip(net.term_names, summed(net.features.own_terms(steps)).T, weights[places["own terms"]], strict=True)
    known = [
        Weighed(Candidate(always(name), values, name), one) for name, values, one in own if name not in settings.off
    ]
    if (marked := weights[places["marks"]]).any():
        sums = summed(net.features.local_units(steps)) @ marked  # (rows, 1 + samples)
        if size := sums[:, 0] @ sums[:, 0]:
            known.append(Weighed(Candidate(always("what you marked"), sums[:, 0]), sums[:, 0] @ sums / size))
    return known


def always(name: str) -> Callable[[bool], str]:
    return lambda _: name
