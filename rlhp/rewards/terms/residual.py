"""What a model leaves unexplained, with the likelihood taken as Gaussian. A term's worth then has a closed form."""

import numpy as np

TERM_SCALE = 6.0  # log-odds between two clips whose sums of a term are a standard deviation apart, a priori


class Residual:
    def __init__(self, explained: np.ndarray, curvature: np.ndarray, response: np.ndarray) -> None:
        """`explained` is (features, pairs), each times its weight's prior standard deviation. `response` is what a
        weighted least squares would fit, times the root of the `curvature`."""
        self._root = np.sqrt(curvature)
        weighted = explained * self._root
        squares, mixes = np.linalg.eigh(weighted @ weighted.T)
        roots = np.sqrt(1 + squares.clip(min=0))
        self._removed = (mixes.T @ weighted) / np.sqrt(roots * (1 + roots))[:, None]
        self.target = self._without_explained(response)

    def _without_explained(self, values: np.ndarray) -> np.ndarray:
        removed = self._removed.astype(values.dtype)
        return values - (values @ removed.T) @ removed

    def whiten(self, features: np.ndarray) -> np.ndarray:
        """(features, pairs), so that a plain least squares against `target` is the fit beside the model's features."""
        return self._without_explained(features * (TERM_SCALE * self._root).astype(features.dtype))

    def gains(self, features: np.ndarray) -> np.ndarray:
        """(features,): the log of the Bayes factor for adding each."""
        white = self.whiten(features)
        return gain(np.square(white).sum(1), white @ self.target)

    def joint_gains(self, features: np.ndarray) -> np.ndarray:
        """(sets,): the same for adding each whole set of features (sets, features, pairs)."""
        white = self.whiten(features)
        precision, quality = white @ white.mT + np.eye(white.shape[1]), (white @ self.target)[..., None]
        return ((quality * np.linalg.solve(precision, quality)).sum((1, 2)) - np.linalg.slogdet(precision)[1]) / 2

    def weights(self, features: np.ndarray) -> np.ndarray:
        """Their posterior mean, if all these features are added."""
        white = self.whiten(features)
        return np.linalg.solve(white @ white.T + np.eye(len(white)), white @ self.target)


def gain(sparsity: np.ndarray, quality: np.ndarray) -> np.ndarray:
    """In the words of Tipping and Faul: a whitened feature's squared length, and its product with the target."""
    return (np.square(quality) / (1 + sparsity) - np.log1p(sparsity)) / 2
