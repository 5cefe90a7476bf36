"""A posterior's covariance, (V^-1 + X' C X)^-1, factored in the smaller of features and pairs.

X is (members, pairs, features), the curvatures C are (members, pairs), and the prior variances V (members, features).
"""

import torch
from torch import Tensor

from rlhp.errors import RlhpError

DIVERGED = (
    "The reward's fit diverged, most likely on observations that are too large for 32-bit numbers. Every label and "
    "the last good round are kept. Scale the observations down, or retract the labels on those clips."
)


def _cholesky(matrix: Tensor) -> Tensor:
    root, failed = torch.linalg.cholesky_ex(matrix)
    if failed.any():
        raise RlhpError(DIVERGED)
    return root


def _log_determinant(root: Tensor) -> Tensor:
    return root.diagonal(dim1=1, dim2=2).log().sum(1)


def _noise(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return torch.randn(shape, generator=generator).double()


class InFeatures:
    def __init__(self, design: Tensor, curvature: Tensor, variance: Tensor) -> None:
        self._design, self._variance = design, variance
        self._root = _cholesky(design.mT @ (curvature[..., None] * design) + torch.diag_embed(1 / variance))

    def log_narrowing(self) -> Tensor:
        """(members,): the log of the prior's volume over the posterior's."""
        return _log_determinant(self._root) + self._variance.log().sum(1) / 2

    def times(self, columns: Tensor) -> Tensor:
        """(members, features, count)"""
        return torch.cholesky_solve(columns, self._root)

    def diagonal(self) -> Tensor:
        """(members, features)"""
        return torch.cholesky_inverse(self._root).diagonal(dim1=1, dim2=2)

    def of_gaps(self) -> Tensor:
        """(members, pairs): the variance of each pair's gap."""
        return torch.linalg.solve_triangular(self._root, self._design.mT, upper=False).square().sum(1)

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        """(members, features, count)"""
        noise = _noise((*self._root.shape[:2], count), generator)
        return torch.linalg.solve_triangular(self._root.mT, noise, upper=True)


class InPairs:
    """The same by Woodbury's identity: V - V W' B^-1 W V, with W = sqrt(C) X and B = I + W V W'."""

    def __init__(self, design: Tensor, curvature: Tensor, variance: Tensor) -> None:
        self._design, self._variance = design, variance[..., None]
        self._weighted = curvature.sqrt()[..., None] * design  # W
        self._spread = self._weighted * variance[:, None]  # W V
        self._root = _cholesky(torch.eye(design.shape[1]) + self._spread @ self._weighted.mT)

    def log_narrowing(self) -> Tensor:
        return _log_determinant(self._root)

    def _explained(self, by_pair: Tensor) -> Tensor:
        return self._spread.mT @ torch.cholesky_solve(by_pair, self._root)

    def _explained_variance(self, by_pair: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self._root, by_pair, upper=False).square().sum(1)

    def times(self, columns: Tensor) -> Tensor:
        return self._variance * columns - self._explained(self._spread @ columns)

    def diagonal(self) -> Tensor:
        return self._variance[..., 0] - self._explained_variance(self._spread)

    def of_gaps(self) -> Tensor:
        prior = (self._design.square() @ self._variance)[..., 0]
        return prior - self._explained_variance(self._spread @ self._design.mT)

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        """A draw from the prior, less what noisy observations of it would explain."""
        prior = self._variance.sqrt() * _noise((*self._variance.shape[:2], count), generator)
        return prior - self._explained(self._weighted @ prior + _noise((*self._root.shape[:2], count), generator))


def covariance(design: Tensor, curvature: Tensor, variance: Tensor) -> InFeatures | InPairs:
    _, pairs, features = design.shape
    return (InPairs if features > pairs else InFeatures)(design, curvature, variance)
