"""The field's baseline: an ensemble of trained MLPs, with a CNN for images (Christiano et al. 2017; PEBBLE).

It is a plain `RewardModel`, as a user's would be. docs/method.md says where it departs from the papers.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rlhp.bradley_terry import bradley_terry_loss
from rlhp.cnn import IMAGE_FEATURES, as_planes, make_cnn
from rlhp.config.schema import RewardSettings
from rlhp.envs.flattening import flattener, width
from rlhp.envs.spaces import Space, images_in, parts, pixel_range
from rlhp.types import Clip, Comparison, Observations, transitions

LAYERS = 3
LEARNING_RATE = 1e-3
BATCH = 32  # pairs
MOST_UPDATES, FEWEST_EPOCHS = 200, 5  # in one fit, unless it is accurate before
ACCURATE = 0.97  # on the decisive labels that it trains on
LONGEST_SIDE = 48
FRAMES = 8  # of a clip of images, in one update. They stand for the others, which would cost too much on a CPU
INPUT_LIMIT = 10.0  # standard deviations
Inputs = list[Tensor]  # the vectors (steps, inputs), and then each image (steps, channels, height, width)


class Member(nn.Module):
    def __init__(self, inputs: int, image_shapes: Sequence[Sequence[int]], hidden: int) -> None:
        super().__init__()
        self.cnns = nn.ModuleList(map(make_cnn, image_shapes))
        sizes = [inputs + IMAGE_FEATURES * len(image_shapes), *([hidden] * LAYERS if hidden else [])]
        layers = [one for pair in itertools.pairwise(sizes) for one in (nn.Linear(*pair), nn.LeakyReLU())]
        self.layers = nn.Sequential(*layers, nn.Linear(sizes[-1], 1), nn.Tanh() if hidden else nn.Identity())

    def forward(self, inputs: Inputs) -> Tensor:
        vectors, *images = inputs
        seen = (cnn(image.float()) for cnn, image in zip(self.cnns, images, strict=True))
        return self.layers(torch.cat([vectors, *seen], dim=1))[:, 0]


class MlpEnsemble(nn.Module):
    mean: Tensor
    inverse_std: Tensor
    offsets: Tensor  # (members,)

    def __init__(self, spaces: tuple[Space, Space], settings: RewardSettings, *, seed: int) -> None:
        super().__init__()
        self._mistake_rate, self._random = settings.mistake_rate, torch.Generator().manual_seed(seed)
        self._flatten_observations, self._flatten_actions = map(flattener, spaces)
        self._images = {key: parts(spaces[0])[key] for key in images_in(spaces[0])}
        inputs = 2 * width(spaces[0]) + width(spaces[1])
        shapes = [_planes(one, *np.zeros((2, 1, *(one.shape or ())))).shape[1:] for one in self._images.values()]
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.members = nn.ModuleList(Member(inputs, shapes, settings.hidden) for _ in range(settings.members))
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("inverse_std", torch.ones(inputs))
        self.register_buffer("offsets", torch.zeros(settings.members))

    def _inputs(self, observations: Observations, actions: np.ndarray, next_observations: Observations) -> Inputs:
        """Where the step ended, what changed, and the action."""
        before, after = map(self._flatten_observations, (observations, next_observations))
        vectors = torch.from_numpy(np.concatenate([after, after - before, self._flatten_actions(actions)], axis=1))
        both = observations, next_observations
        pictures = ((space, *(one if key is None else one[key] for one in both)) for key, space in self._images.items())
        return [vectors, *itertools.starmap(_planes, pictures)]

    def _standardised(self, inputs: Inputs) -> Inputs:
        return [((inputs[0] - self.mean) * self.inverse_std).clamp(-INPUT_LIMIT, INPUT_LIMIT), *inputs[1:]]

    @torch.no_grad()
    def predict(self, observations: Observations, actions: np.ndarray, next_observations: Observations) -> np.ndarray:
        inputs = self._standardised(self._inputs(observations, actions, next_observations))
        return (torch.stack([member(inputs) for member in self.members]) - self.offsets[:, None]).numpy()

    def fit(self, comparisons: Sequence[Comparison]) -> None:
        clips = list(dict.fromkeys(clip for one in comparisons for clip in (one.left, one.right)))
        raw = {clip: self._inputs(*transitions(clip)) for clip in clips}
        std, mean = torch.std_mean(torch.cat([one[0] for one in raw.values()]).double(), dim=0, correction=0)
        self.mean.copy_(mean)
        self.inverse_std.copy_(torch.where(std > 1e-6 * mean.abs() + 1e-12, 1 / std, 0))
        inputs = {clip: self._standardised(one) for clip, one in raw.items()}
        for member in self.members:
            self._train(member, comparisons, inputs)
        # Clips of equal length say nothing of a constant, so whatever one the members came to is taken out.
        self.offsets.zero_()
        if all(len(one.left) == len(one.right) for one in comparisons):
            some = clips[:: len(clips) // 256 + 1]
            self.offsets.copy_(torch.tensor(np.hstack([self.predict(*transitions(clip)) for clip in some]).mean(1)))

    def _train(self, member: nn.Module, comparisons: Sequence[Comparison], inputs: dict[Clip, Inputs]) -> None:
        optimizer = torch.optim.Adam(member.parameters(), LEARNING_RATE, fused=True)
        p_left = torch.tensor([one.p_left for one in comparisons])
        for _ in range(max(MOST_UPDATES // math.ceil(len(comparisons) / BATCH), FEWEST_EPOCHS)):
            right = 0
            for batch in torch.randperm(len(comparisons), generator=self._random).split(BATCH):
                pairs = [comparisons[index] for index in batch.tolist()]
                returns = self._returns(member, [inputs[clip] for one in pairs for clip in (one.left, one.right)])
                gaps = returns[::2] - returns[1::2]
                optimizer.zero_grad()
                (bradley_terry_loss(gaps, p_left[batch], self._mistake_rate) / BATCH).backward()
                optimizer.step()
                right += int((gaps * (p_left[batch] - 0.5) > 0).sum())
            if right >= ACCURATE * int((p_left != 0.5).sum()) > 0:
                return

    def _returns(self, member: nn.Module, clips: Sequence[Inputs]) -> Tensor:
        """(clips,)"""
        lengths = torch.tensor([len(clip[0]) for clip in clips])
        if self._images:
            clips = list(map(self._some_steps, clips))
        counts = torch.tensor([len(clip[0]) for clip in clips])
        rewards = member([torch.cat(part) for part in zip(*clips, strict=True)])
        return torch.segment_reduce(rewards, "mean", lengths=counts) * lengths

    def _some_steps(self, clip: Inputs) -> Inputs:
        """Evenly spread, from a random start."""
        stride = math.ceil(len(clip[0]) / FRAMES)
        start = int(torch.randint(stride, (), generator=self._random))
        return [part[start::stride] for part in clip]


def _planes(space: Space, before: np.ndarray, after: np.ndarray) -> Tensor:
    """The picture from -1 to 1, and its change, as channels."""
    low, span = pixel_range(space)
    frames = (torch.tensor(np.ascontiguousarray(one)).float() for one in (before, after))
    old, new = ((as_planes(one, LONGEST_SIDE) - low / 255) * (255 / span) for one in frames)
    return torch.cat([2 * new - 1, 2 * (new - old)], dim=1).half()
