"""Where the breasts end: each one up to the ribs, with its axilla."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from highdicom import Volume
from scipy import ndimage

from muviseg.anatomy.grids import interpolated
from muviseg.anatomy.regions import Box, Region

AIR_MARGIN_MM = 15.0  # suppressed fat can be as dark as air, so the skin is less sure than the ribs
DEEP_MM = 5.0  # further inside than the region's own error
LEAST_SHARE = 1 / 3  # of a finding that lies inside, for all of it to belong to the breast
SPECK = 0.01  # of the breast's volume; smaller pieces apart from it are noise in the air
LEAST_ML, LEAST_CERTAINTY = 20.0, 0.7


@dataclass(frozen=True, eq=False)
class BreastRegion:
    """Its volumes are on a coarse grid over the scan's field of view."""

    shape: tuple[int, ...]  # of the scan
    depth: Volume  # mm inside the region; negative outside
    tissue: Volume  # the probability of breast
    air: Volume

    @classmethod
    def from_parts(cls, shape: Sequence[int], air: Volume, breast: Volume, elsewhere: Volume) -> Self | None:
        """From the probability of each part of the body; None unless they show a breast clearly."""
        in_breast = breast.array > 0.5
        if in_breast.sum() * breast.voxel_volume < 1000 * LEAST_ML or breast.array[in_breast].mean() < LEAST_CERTAINTY:
            return None
        numbers, _ = ndimage.label(in_breast)
        sizes = np.bincount(numbers.ravel())
        in_breast &= sizes[numbers] >= SPECK * sizes[1:].max()
        # The chest reaches the image's edge. What doesn't is an implant or a tumour that looked like an organ.
        edge = np.pad(np.zeros(np.maximum(np.subtract(in_breast.shape, 2), 0), bool), 1, constant_values=True)
        chest = elsewhere.array > 0.5
        islands = chest & ~ndimage.binary_propagation(chest & edge[*map(slice, chest.shape)], mask=chest)
        share = np.where(ndimage.binary_dilation(islands), 1, 1 - elsewhere.array)
        from_breast = ndimage.distance_transform_edt(~(in_breast | islands), breast.spacing)
        step = max(breast.spacing)
        to_chest = _signed_distance(share > 0.5, breast.spacing) + step * (share - 0.5)
        return cls(tuple(shape), breast.with_array(np.minimum(to_chest, AIR_MARGIN_MM - from_breast)), breast, air)

    def depth_in(self, box: Box) -> np.ndarray:
        """For each voxel of a box of the scan."""
        return interpolated(self.depth.array, self.shape, box)

    def beyond(self, finding: Region, unadapted: Volume | None = None) -> np.ndarray:
        """Which voxels of a connected finding don't belong to a breast. A tumour that invades the wall stays whole."""
        depth = self.depth_in(finding.box)
        inside = finding.mask & (depth > 0)
        # Adaptation grows a finding only inside the region, which must not make an organ the breast's.
        counted = inside if unadapted is None else inside & (unadapted.array[finding.box] > 0)
        if counted.sum() >= LEAST_SHARE * (counted | finding.mask & ~inside).sum():
            return np.zeros_like(inside)
        # An organ's edge may stray into the region, but a tumour that merely touches the organ reaches deeper.
        return finding.mask & ~ndimage.binary_propagation(inside & (depth > DEEP_MM), mask=inside)


def _signed_distance(mask: np.ndarray, spacing: Sequence[float]) -> np.ndarray:
    """Zero for the voxels on either side of the mask's surface."""
    if mask.all():
        return np.full(mask.shape, np.inf)
    inwards, outwards = (ndimage.distance_transform_edt(each, spacing) - max(spacing) for each in (mask, ~mask))
    return np.where(mask, inwards.clip(min=0), -outwards.clip(min=0))
