"""All the families of the default reward's features, side by side."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rlhp.rewards.families import Constant, Cosines, Endings, Family, FixedFamily, Linear, OwnTerms, Prior, Progress
from rlhp.rewards.inputs import Standardiser
from rlhp.rewards.local_units import LocalUnits
from rlhp.rewards.terms.family import Terms

ROWS_AT_ONCE, VALUES_AT_ONCE = 2048, 2**22


@dataclass(frozen=True)
class Features:
    standardiser: Standardiser
    linear: Linear
    cosines: Cosines
    followed: np.ndarray  # the columns whose progress is a feature
    local_units: LocalUnits
    own_terms: OwnTerms
    terms: Terms

    @functools.cached_property
    def fixed(self) -> dict[str, FixedFamily]:
        observed, inverse_std = self.terms.observed, self.standardiser.inverse_std
        return {
            "constant": Constant(),
            "linear": self.linear,
            "cosines": self.cosines,
            "endings": Endings(self.cosines, inverse_std[observed : 2 * observed]),
            "progress": Progress(self.followed, inverse_std[:observed]),
            "marks": self.local_units,
            "own terms": self.own_terms,
        }

    @functools.cached_property
    def families(self) -> dict[str, Family]:
        """In the order of their weights."""
        return {**self.fixed, "terms": self.terms}

    @functools.cached_property
    def places(self) -> dict[str, slice]:
        edges = [0, *itertools.accumulate(map(len, self.families.values()))]
        return dict(zip(self.families, itertools.starmap(slice, itertools.pairwise(edges)), strict=True))

    def __len__(self) -> int:
        return self.places["terms"].stop

    @property
    def centred(self) -> np.ndarray:
        return np.concatenate([np.broadcast_to(one.centred, len(one)) for one in self.families.values()])

    def prior(self, member: int, variances: Mapping[str, float]) -> Prior:
        """Of a member's features in the named fixed families. Each family shares out its own variance."""
        priors, groups = [], 0
        for name, variance in variances.items():
            own = self.fixed[name].prior(member)
            priors.append((self.places[name].start + own.features, variance * own.share, groups + own.group))
            groups += own.group.max(initial=0) + 1
        return Prior(*map(np.concatenate, zip(*priors, strict=True)))

    def of_steps(self, raw: np.ndarray) -> np.ndarray:
        """(steps, features), not yet centred."""
        steps = self.standardiser(raw)
        return np.hstack([family(steps) for family in self.families.values()])

    def of_clips(self, clips: Sequence[np.ndarray], only: Family | None = None) -> np.ndarray:
        """(clips, features): their sums over each clip's steps. A short clip simply has fewer."""
        together = max(min(ROWS_AT_ONCE, VALUES_AT_ONCE // len(self)) // max(map(len, clips)), 1)
        sums, families = [], self.families.values() if only is None else [only]
        for first in range(0, len(clips), together):
            some = clips[first : first + together]
            owners = np.eye(len(some), dtype=np.float32).repeat(list(map(len, some)), axis=1)  # (clips, steps)
            steps = self.standardiser(np.concatenate(some))
            sums.append(np.hstack([owners @ family(steps) for family in families]))
        return np.concatenate(sums)

    def weighted(self, weights: np.ndarray) -> list[tuple[Family, np.ndarray]]:
        """Each family with its own weights, without the families and the terms that weigh nothing."""
        kept = np.flatnonzero(weights[self.places["terms"]])
        fewer = replace(self, terms=self.terms.only(kept))
        weights = np.concatenate([weights[: self.places["terms"].start], weights[self.places["terms"]][kept]])
        own = {name: weights[place] for name, place in fewer.places.items()}
        return [(family, own[name]) for name, family in fewer.families.items() if own[name].any()]
