"""From an image's own grid to the network's, and back, exactly as nnU-Net does it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Protocol

import numpy as np
import torch
from scipy.ndimage import binary_fill_holes
from torch import Tensor

from muviseg.errors import Refusal
from muviseg.inference.boxes import Box, bounding_box, whole
from muviseg.inference.resampling import Interpolation, multiply, resample

MAX_NETWORK_VOXELS = 2**28  # 25 breasts of the paper's size
SLAB = 16  # slices restored at a time, so that no full-size array of logits ever exists
TINY = 1e-8


class Preparation(Protocol):
    def prepare(self, image: Tensor, spacing: Sequence[float], affine: np.ndarray) -> tuple[Tensor, "Restoration"]:
        """An image (channel, D, H, W) as the network takes it. `affine` takes (D, H, W) to LPS."""


@dataclass(frozen=True)
class Normalisation:
    """Of one channel."""

    scheme: str
    in_mask: bool = False
    intensities: Mapping[str, float] = field(default_factory=dict)  # of the training images' foreground


@dataclass(frozen=True)
class Preprocessing:
    transpose: tuple[int, ...]
    spacing: tuple[float, ...]
    normalisations: tuple[Normalisation, ...]
    image_interpolation: Interpolation
    logit_interpolation: Interpolation

    def prepare(
        self, image: Tensor, spacing: Sequence[float], affine: np.ndarray | None = None
    ) -> tuple[Tensor, "Restoration"]:
        """Transpose, crop to non-zero, normalise and resample, whichever way the axes point."""
        image = image.permute(0, *(axis + 1 for axis in self.transpose))
        spacing = [spacing[axis] for axis in self.transpose]
        filled = reduce(torch.logical_or, (channel != 0 for channel in image))
        crop = bounding_box(filled) or whole(filled.shape)
        cropped = filled[crop]
        shape = [max(1, round(a / b * n)) for a, b, n in zip(spacing, self.spacing, cropped.shape, strict=True)]
        require_room(math.prod(shape))
        coarse_axis = self.image_interpolation.coarse_axis(spacing, self.spacing)
        prepared = [
            resample(NORMALISERS[how.scheme](channel[crop], cropped, how), shape, self.image_interpolation, coarse_axis)
            for channel, how in zip(image, self.normalisations, strict=True)
        ]
        coarse_axis = self.logit_interpolation.coarse_axis(self.spacing, spacing)
        matrices = self.logit_interpolation.matrices(shape, cropped.shape, coarse_axis)
        return torch.stack(prepared), Restoration(self.transpose, tuple(filled.shape), crop, tuple(matrices))


def require_room(voxels: float) -> None:
    if voxels > MAX_NETWORK_VOXELS:
        raise Refusal(
            f"At the model's spacing the image would have {voxels:,.0f} voxels, past the limit of "
            f"{MAX_NETWORK_VOXELS:,}; check that its spacing is in mm, or crop it."
        )


@dataclass(frozen=True)
class Mixing:
    """For a model that resamples something other than its logits."""

    from_logits: Callable[[Tensor], Tensor]
    to_logits: Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Restoration:
    """The way back to the image's own grid."""

    transpose: tuple[int, ...]
    shape: tuple[int, ...]
    crop: Box
    matrices: tuple[Tensor, ...]
    extent: tuple[Sequence[float], ...] | None = (
        None  # the edges of the network's grid in the crop, unless they are its
    )
    mixing: Mixing | None = None

    def labels(self, logits: Tensor, values: Sequence[int] | None = None) -> Tensor:
        """The winning class, or its entry in `values`."""
        table = torch.tensor(values or range(len(logits)), dtype=torch.uint8, device=logits.device)
        # Interpolation mixes neighbours, so background wins wherever it wins in all of them.
        contested = bounding_box(logits[1:].amax(dim=0) >= logits[0])
        return self._restore(logits, contested, lambda slab: table[slab.max(dim=0).indices], torch.uint8)

    def mask(self, mask: Tensor) -> Tensor:
        return replace(self, mixing=None).labels(torch.stack([~mask, mask]).float())

    def foreground_probability(self, logits: Tensor) -> Tensor:
        everywhere = tuple(slice(0, side) for side in logits.shape[1:])
        return self._restore(logits, everywhere, lambda slab: 1 - slab.softmax(dim=0)[0], torch.float32)

    def _restore(
        self, logits: Tensor, box: Box | None, decide: Callable[[Tensor], Tensor], dtype: torch.dtype
    ) -> Tensor:
        """Resample and decide the voxels that draw on `box`; the rest are zero."""
        restored = torch.zeros(self.shape, dtype=dtype)
        spans = [bounding_box(m[:, part].any(dim=1)) for m, part in zip(self.matrices, box or (), strict=False)]
        if box and all(spans):
            (slices,), (rows,), (columns,) = spans  # type: ignore[misc]
            for start in range(slices.start, slices.stop, SLAB):
                target = (slice(start, min(start + SLAB, slices.stop)), rows, columns)
                matrices = [matrix[part] for matrix, part in zip(self.matrices, target, strict=True)]
                source = [(bounding_box(matrix.any(dim=0)) or ())[0] for matrix in matrices]
                slab = self.mixing.from_logits(logits[:, *source]) if self.mixing else logits[:, *source]
                for axis in range(3):
                    slab = multiply(slab, matrices[axis][:, source[axis]], axis)
                slab = self.mixing.to_logits(slab) if self.mixing else slab
                restored[self.crop][target] = decide(slab).to(dtype).cpu()
        return restored.permute([self.transpose.index(axis) for axis in range(3)])


def _z_score(image: Tensor, filled: Tensor, how: Normalisation) -> Tensor:
    if not how.in_mask:
        deviation, mean = torch.std_mean(image, correction=0)
        return (image - mean).div_(deviation.clamp(min=TINY))
    body = torch.from_numpy(binary_fill_holes(filled.cpu().numpy())).to(image.device)
    deviation, mean = torch.std_mean(image[body], correction=0)
    return torch.where(body, (image - mean) / deviation.clamp(min=TINY), 0)


def _by_training_statistics(image: Tensor, _: Tensor, how: Normalisation) -> Tensor:
    known = how.intensities
    return (image.clamp(known["percentile_00_5"], known["percentile_99_5"]) - known["mean"]) / max(known["std"], TINY)


# Each takes a channel, and where any channel is not zero.
NORMALISERS: dict[str, Callable[[Tensor, Tensor, Normalisation], Tensor]] = {
    "ZScoreNormalization": _z_score,
    "CTNormalization": _by_training_statistics,
    "RescaleTo01Normalization": lambda image, *_: (image - image.min()) / (image.max() - image.min()).clamp(min=TINY),
    "NoNormalization": lambda image, *_: image,
}
