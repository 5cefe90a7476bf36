"""What the findings go by: how the agent stands beside the labelled clips, and what the labels owe to the past."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from rlhp.bradley_terry import bradley_terry_loss
from rlhp.rewards.base import Encoded, RewardNet
from rlhp.rewards.laplace import LaplacePosterior
from rlhp.types import Clip, Replay, steps_of

BEST = 0.9  # the quantile of the labelled clips that the agent is measured against
TIME_COST = 1.0  # nats. The time is tested both ways, and the best so far only for being liked
MISTAKE_RATE, VARIANCE = 0.05, 16.0


def standing(
    net: RewardNet, recent: Sequence[Encoded], labelled: Sequence[Encoded], first: Sequence[bool]
) -> tuple[float, float]:
    """A Conduct's shortfall and dissent. `first` says which labelled clips came before any training."""
    own, known = (net.returns(one).numpy() for one in (recent, labelled))
    best, start = np.quantile(known, BEST), np.median(known[np.array(first)] if any(first) else known)
    shortfall = float((best - np.median(own)) / (best - start)) if best > start else 0
    own, known = (net.sample_returns(one).numpy() for one in (recent, labelled))
    return shortfall, float((own.mean(1) <= known.mean(1)).mean())


def owed_to_the_past(
    net: RewardNet,
    pairs: Sequence[tuple[Clip, Clip]],
    p_left: Sequence[float],
    play: Callable[[Replay, np.ndarray], Clip],
) -> float:
    """In nats: how much better the labels are explained by also knowing how well an episode had gone, or for how long.

    The observation should hold whatever of that matters. `play` gives a clip's episode from its start.
    """
    pay = net.reward_function()

    def features(clip: Clip) -> list[float]:
        assert clip.replay
        lead, rewards = len(clip.replay.lead_actions), pay(*steps_of(play(clip.replay, clip.actions), net.term_names))
        return [rewards[lead:].sum(), np.maximum.accumulate(rewards)[lead:].sum(), lead]

    gaps = torch.tensor([np.subtract(features(left), features(right)).tolist() for left, right in pairs]).double()
    gaps, target = gaps / (gaps.square().mean(0).sqrt() + 1e-12), torch.tensor(p_left).double()
    posterior = LaplacePosterior(gaps * torch.tensor([[[1, 0, 0]], [[1, 1, 0]], [[1, 0, 1]]]), target, MISTAKE_RATE)
    for _ in range(5):
        posterior.solve(torch.full_like(posterior.weights, VARIANCE))
    losses = (
        bradley_terry_loss(posterior.gaps(), target, MISTAKE_RATE) + posterior.weights.square().sum(1) / VARIANCE / 2
    )
    alone, with_best, with_time = losses.tolist()
    return max((alone - with_best) * bool(posterior.weights[1, 1] > 0), alone - with_time - TIME_COST, 0)
