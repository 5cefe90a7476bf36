"""A video's frames as feature vectors: by the built-in random convolutions, or by a pretrained model."""

import threading
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from gymnasium import spaces

from rlhp.config.schema import DatasetSettings
from rlhp.errors import InputError, describe, extra
from rlhp.rewards import image_features

PATCHES = 10  # along a side, for a vision transformer: 140 pixels for DINOv2
CNN_SIDE = 160
BATCH = 16
RANDOM_FRAMES, PRETRAINED_FRAMES = 64, 16


class Encoder(Protocol):
    side: int  # of the square frames that it takes

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        """(N, side, side, 3) uint8 to (N, features) float32."""


class RandomEncoder:
    """Its filters are the same in every run, so that stored features hold for any seed."""

    side = image_features.LONGEST_SIDE

    def __init__(self) -> None:
        space = spaces.Box(0, 255, (self.side, self.side, 3), np.uint8)
        self._convolutions = image_features.RandomConvFeatures(space, np.random.default_rng(0))

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        return self._convolutions(frames)


class PretrainedEncoder:
    """Only safetensors weights are read, and none of the repository's code is run."""

    def __init__(self, name: str) -> None:
        with extra("vision", f"The encoder {name}"):
            import transformers
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        place = str(Path(name).expanduser())
        try:
            about = transformers.ImageProcessingMixin.get_image_processor_dict(place)[0]
            model = transformers.AutoModel.from_pretrained(
                place, use_safetensors=True, trust_remote_code=False, dtype=torch.float32
            )
            self._model: Any = getattr(model, "vision_model", model).to("cuda" if torch.cuda.is_available() else "cpu")
            self._mean, self._std = (torch.tensor(about[key]).view(-1, 1, 1) for key in ("image_mean", "image_std"))
            patch = getattr(self._model.config, "patch_size", None)
            self.side = PATCHES * patch if patch else CNN_SIDE
            self._options = {"interpolate_pos_encoding": True} if patch else {}
            self(np.zeros((1, self.side, self.side, 3), np.uint8))
        except Exception as error:
            raise InputError(
                f"The encoder {name} cannot be used ({describe(error)[:200]}). dataset.encoder is random, or an image "
                "model with safetensors weights, by its name on the Hub or its folder, such as facebook/dinov2-small."
            ) from None

    @torch.inference_mode()
    def __call__(self, frames: np.ndarray) -> np.ndarray:
        pixels, found = (torch.tensor(frames).permute(0, 3, 1, 2) / 255 - self._mean) / self._std, []
        for batch in pixels.split(BATCH):
            hidden = self._model(pixel_values=batch.to(self._model.device), **self._options).last_hidden_state
            found.append(
                hidden.mean((2, 3)) if hidden.ndim == 4 else torch.cat([hidden[:, 0], hidden[:, 1:].mean(1)], 1)
            )
        return torch.cat(found).cpu().numpy()


class Reading:
    """One pass over each video: by which encoder, and of how many frames at most."""

    def __init__(self, name: str, frames: int) -> None:
        self._name, self.frames, self.stored_as = name, frames, f"{name}, {frames} frames"
        self.suffix = "" if name == "random" else ", pretrained"  # of a camera's name, as the name of its stream
        self._encoder: Encoder | None = None
        self._loading = threading.Lock()

    def encoder(self) -> Encoder:
        """Loaded only when a frame is new to it."""
        with self._loading:
            if self._encoder is None:
                self._encoder = RandomEncoder() if self._name == "random" else PretrainedEncoder(self._name)
            return self._encoder


def readings(settings: DatasetSettings) -> list[Reading]:
    """A pretrained model is too slow to read frames densely, so the convolutions read the motion beside it."""
    if settings.encoder == "random":
        return [Reading("random", settings.frames or RANDOM_FRAMES)]
    frames = settings.frames or PRETRAINED_FRAMES
    return [Reading(settings.encoder, frames), Reading("random", max(frames, RANDOM_FRAMES))]
