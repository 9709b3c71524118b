"""nnU-Net's grid of half-overlapping windows, and the Gaussian that blends them."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from muviseg.inference.boxes import Box, Voxel
from muviseg.inference.resampling import multiply

Index = tuple[int, ...]  # a window's place in the grid


class Windows:
    """The grid over an image of `shape`. An image smaller than the patch is padded evenly with zeros."""

    def __init__(self, shape: Sequence[int], patch: Sequence[int], overlap: float = 0.5) -> None:
        self.patch = tuple(patch)
        self.shape = tuple(map(max, shape, patch))
        self.unpadded = tuple(slice((p - n) // 2, (p - n) // 2 + n) for n, p in zip(shape, self.shape, strict=True))
        self._starts = [_starts(length, side, overlap) for length, side in zip(self.shape, patch, strict=True)]
        # The Gaussian is separable, so each window's share of each voxel is too: one matrix an axis.
        self._shares = [_shares(*along) for along in zip(self._starts, self.shape, patch, strict=True)]

    def all(self) -> list[Index]:
        return list(itertools.product(*(range(len(starts)) for starts in self._starts)))

    def padded(self, tensor: Tensor) -> Tensor:
        margins = [(part.start, side - part.stop) for part, side in zip(self.unpadded, self.shape, strict=True)]
        return pad(tensor, sum(reversed(margins), ())) if any(map(sum, margins)) else tensor

    def box(self, index: Index) -> Box:
        corner = [starts[place] for starts, place in zip(self._starts, index, strict=True)]
        return tuple(slice(start, start + side) for start, side in zip(corner, self.patch, strict=True))

    def cut(self, image: Tensor, index: Index) -> Tensor:
        """One window of an image that has not been padded."""
        return self.padded(image[:, *self.box(index)])

    def share(self, index: Index, device: torch.device, part: Box = (slice(None),) * 3) -> Tensor:
        """The window's weight in the blend, at each voxel of a part of it. Over all windows these sum to one."""
        along = zip(self._shares, index, self.box(index), part, strict=True)
        a, b, c = (shares[place, span][own].to(device) for shares, place, span, own in along)
        return (a[:, None] * b)[:, :, None] * c

    def shares_at(self, voxel: Voxel) -> dict[Index, float]:
        """The windows that hold a voxel of the unpadded image, and their weights there."""
        along = zip(self._shares, voxel, self.unpadded, strict=True)
        a, b, c = (shares[:, at + image.start].numpy() for shares, at, image in along)
        shares = (a[:, None] * b)[:, :, None] * c
        return {tuple(index): float(shares[*index]) for index in np.argwhere(shares).tolist()}

    def meeting(self, index: Index, margin: int, box: Box) -> tuple[Box, Box] | None:
        """Where a window's core meets a box of the unpadded image: as a part of the window, and as one of the box."""
        in_window, in_box = [], []
        for axis, (place, span) in enumerate(zip(index, box, strict=True)):
            core, start = self._core(axis, place, margin), self._starts[axis][place] - self.unpadded[axis].start
            low, high = max(core.start, span.start), min(core.stop, span.stop)
            if low >= high:
                return None
            in_window.append(slice(low - start, high - start))
            in_box.append(slice(low - span.start, high - span.start))
        return tuple(in_window), tuple(in_box)

    def holding(self, mask: Tensor, margin: int, given: Sequence[Index] = ()) -> list[Index]:
        """Few windows whose cores, with those `given`, hold an unpadded mask. Neighbouring cores must touch."""
        # The cores' ends cut the image into a few cells, each of which lies wholly inside or outside every core.
        counts, holds = mask.float(), []
        for axis, starts in enumerate(self._starts):
            cores = np.array([(c.start, c.stop) for c in (self._core(axis, p, margin) for p in range(len(starts)))])
            ends = np.unique(cores)
            cells = np.searchsorted(ends, np.arange(ends[-1]), "right") - 1
            counts = multiply(counts, torch.from_numpy(cells == np.arange(len(ends) - 1)[:, None]).float(), axis)
            holds.append((cores[:, :1] <= ends[:-1]) & (ends[1:] <= cores[:, 1:]))
        left, chosen = counts.cpu().numpy(), []

        def held_by(index: Index) -> tuple[np.ndarray, ...]:
            return np.ix_(*(each[place] for each, place in zip(holds, index, strict=True)))

        for index in given:
            left[held_by(index)] = 0
        # Starting from a corner, as a tiler does, leaves fewer odd strips than starting with the fullest window.
        while len(cells := np.argwhere(left)):
            places = (each[:, cell].nonzero()[0].tolist() for each, cell in zip(holds, cells[0], strict=True))
            chosen.append(max(itertools.product(*places), key=lambda index: left[held_by(index)].sum()))
            left[held_by(chosen[-1])] = 0
        return chosen

    def _core(self, axis: int, place: int, margin: int) -> slice:
        """A window less `margin` sixteenths at each end, unless the unpadded image ends there too."""
        starts, side, image = self._starts[axis], self.patch[axis], self.unpadded[axis]
        start, rim = starts[place], side * margin // 16
        is_last = place == len(starts) - 1
        return slice(start + rim if place else 0, image.stop - image.start if is_last else start + side - rim)

    def deciding(self, mask: Tensor, least_share: float) -> list[Index]:
        """The windows that have at least `least_share` of the say in some voxel of the (padded) mask."""
        touched = mask.float()
        for axis, shares in enumerate(self._shares):
            touched = multiply(touched, (shares >= least_share).float(), axis)
        candidates = [tuple(index) for index in touched.nonzero().tolist()]
        return [i for i in candidates if (self.share(i, mask.device) * mask[self.box(i)]).max() >= least_share]


def _gaussian(side: int) -> Tensor:
    """nnU-Net's weights along one side of a window."""
    return torch.exp(-0.5 * ((torch.arange(side) - side // 2) / (side / 8)) ** 2)


def _starts(length: int, side: int, overlap: float) -> list[int]:
    count = math.ceil((length - side) / (side * (1 - overlap))) + 1
    return [round((length - side) / max(count - 1, 1) * place) for place in range(count)]


def _shares(starts: Sequence[int], length: int, side: int) -> Tensor:
    weights = torch.zeros(len(starts), length)
    for row, start in zip(weights, starts, strict=True):
        row[start : start + side] = _gaussian(side)
    return weights / weights.sum(dim=0)
