"""The connected pieces of a mask."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from muviseg.inference.boxes import Box, bounding_box, nested


class Pieces:
    """Arrays have an entry for each piece, after one for what lies between them."""

    def __init__(self, mask: Tensor) -> None:
        self._mask, self._box = mask, bounding_box(mask) or (slice(0, 1),) * 3
        self._numbers, self._count = ndimage.label(mask[self._box].cpu().numpy(), np.ones((3, 3, 3)))

    def count(self, other: Tensor) -> np.ndarray:
        """How many voxels of each piece lie in `other`."""
        return np.bincount(self._numbers[other[self._box].cpu().numpy()], minlength=self._count + 1)

    def each(self) -> Iterator[tuple[Box, Tensor]]:
        """Every piece, as its box and a mask within that."""
        for number, part in enumerate(ndimage.find_objects(self._numbers), 1):
            yield nested(self._box, part), torch.from_numpy(self._numbers[part] == number).to(self._mask.device)

    def touching(self, other: Tensor) -> Tensor:
        return self.where(self.count(other) > 0)

    def where(self, chosen: np.ndarray) -> Tensor:
        result = torch.zeros_like(self._mask)
        result[self._box] = torch.from_numpy(chosen[self._numbers])
        return result & self._mask
