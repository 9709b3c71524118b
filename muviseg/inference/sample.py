"""A few of the passes that nnU-Net would make. The more are drawn, the closer their blend comes to its logits."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from muviseg.inference.boxes import Box, Voxel, whole
from muviseg.inference.predictor import Predictor, background, mean
from muviseg.inference.views import MAIN, View
from muviseg.inference.windows import Index, Windows

RIM = 1  # a window has no say this close to its sides, in sixteenths
LEAST_SHARE = 0.02  # a window with less say in a voxel is not worth a pass for it
STAND_IN = 1e-3  # the say of a window that is not nnU-Net's, beside those that are


class Window(NamedTuple):
    view: View
    grid: Windows
    place: Index


class Sample:
    """Of the mean over `views`. It keeps to nnU-Net's own windows, since a network answers differently in others."""

    def __init__(self, predictor: Predictor, image: Tensor, views: Sequence[View] = (MAIN,)) -> None:
        self._predictor, self._image, self._shape = predictor, image, image.shape[1:]
        self._grids = {view: Windows(self._shape, view.sides(predictor.ensemble.patch)) for view in views}
        self._means: dict[Window, Tensor] = {}
        self._counts: Counter[Window] = Counter()

    def sweep(self, mask: Tensor) -> None:
        """A first pass over each voxel of the mask. Windows that barely overlap stand in, if fewer of those will do."""
        for view, own in self._grids.items():
            grids = own, Windows(self._shape, own.patch, overlap=2 * RIM / 16)
            options = ([Window(view, grid, place) for place in grid.holding(mask, RIM)] for grid in grids)
            for window in min(options, key=len):
                self._draw(window)

    def cover(self, mask: Tensor, margin: int, passes: int = 1) -> None:
        """Gives each voxel of the mask that many passes, in a window that holds it `margin` sixteenths deep."""
        if self._predictor.exact:
            return
        passes = min(passes, self._predictor.turns)
        for view, grid in self._grids.items():
            done = [place for place in grid.all() if self._counts[Window(view, grid, place)] >= passes]
            for window in (Window(view, grid, place) for place in grid.holding(mask, margin, done)):
                for _ in range(self._counts[window], passes):
                    self._draw(window)

    def draw_at(self, voxel: Voxel) -> bool:
        """One more pass, in the window that has had fewest for its say in the voxel. False if none is left."""
        claims = {
            window: share / (self._counts[window] + 0.5)
            for window, share in self._shares_at(voxel).items()
            if share >= LEAST_SHARE and self._counts[window] < self._predictor.turns
        }
        if claims:
            self._draw(max(claims, key=claims.__getitem__))
        return bool(claims)

    def passes_at(self, voxel: Voxel) -> int:
        box = tuple(slice(at, at + 1) for at in voxel)
        return sum(count for (_, grid, place), count in self._counts.items() if grid.meeting(place, RIM, box))

    def error_at(self, voxel: Voxel) -> float:
        """How far the blend may lie from nnU-Net's, in units of how far one pass lies from its window's mean."""
        shares = self._shares_at(voxel)
        drawn = [(share, self._counts[window]) for window, share in shares.items() if self._counts[window]]
        covered = sum(share for share, _ in drawn)
        of_turns = sum((share / covered) ** 2 * (1 / count - 1 / self._predictor.turns) for share, count in drawn)
        return math.sqrt((of_turns if drawn else 1) + (1 - covered) ** 2)

    def logits(self, prior: Tensor | None = None, box: Box | None = None) -> Tensor:
        """In a box, or everywhere. Where no pass has a say the `prior` stands, or else background."""
        if self._predictor.exact:
            return mean(self._predictor.predict(self._image, view) for view in self._grids)
        box = box or whole(self._shape)
        covered = torch.zeros_like(self._image[0][box])
        total = covered.new_zeros(self._predictor.ensemble.classes, *covered.shape)
        for (view, grid, place), logits in self._means.items():
            if parts := grid.meeting(place, RIM, box):
                in_window, in_box = parts
                share, say = grid.share(place, total.device, in_window), 1 if grid is self._grids[view] else STAND_IN
                total[:, *in_box].addcmul_(logits[:, *in_window], share, value=say)
                covered[in_box].add_(share, alpha=say)
        return torch.where(covered > 0, total.div_(covered), background(len(total), total) if prior is None else prior)

    def _shares_at(self, voxel: Voxel) -> dict[Window, float]:
        return {
            Window(view, grid, place): share / len(self._grids)
            for view, grid in self._grids.items()
            for place, share in grid.shares_at(voxel).items()
        }

    @torch.no_grad()
    def _draw(self, window: Window) -> None:
        view, grid, (z, y, x) = window
        start = view.first_axis + z + 2 * y + 3 * x  # so that neighbours bring different folds and mirrorings
        patch = view.of(grid.cut(self._image, window.place))
        logits = view.back(self._predictor.take_turn(patch, self._counts[window], start)).contiguous()
        self._counts[window] += 1
        self._means.setdefault(window, logits).lerp_(logits, 1 / self._counts[window])
