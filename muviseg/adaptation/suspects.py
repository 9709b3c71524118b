"""Drawing passes for each suspect, until the rest of nnU-Net's could hardly change whether it is a lesion.

Most are decided by the first. One that the network barely sees may need every mirroring, since each answers otherwise.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from scipy import ndimage
from torch import Tensor

from muviseg.adaptation.agreement import SURE
from muviseg.adaptation.case import Case
from muviseg.adaptation.fourth_view import FIRM, FourthView
from muviseg.adaptation.pieces import Pieces
from muviseg.inference.boxes import Box, Voxel, nested, whole
from muviseg.inference.predictor import foreground
from muviseg.inference.sample import Sample

SWAY = 5.0  # log-odds by which one pass may stray from the mean of all: twice their spread in a faint lesion
BARELY = 1.0  # log-odds; a finding that peaks lower may be too small to count
FEWEST_VOXELS = 10  # a smaller suspect is not worth a pass
SLOPE = 3  # voxels around a finding that are its own edge, and no other suspect
BUDGET = 96 * 64**2  # passes times their window's side squared, so that a costly network makes fewer


class Hurdle(NamedTuple):
    """Log-odds that a suspect must reach somewhere, as the passes so far see it."""

    lead: float  # of its highest voxel, in what the other passes could still change: past ±1 it is decided
    voxel: Voxel
    samples: Sequence[Sample]  # that count toward it, the least certain first

    def look_closer(self) -> bool:
        return any(sample.draw_at(self.voxel) for sample in self.samples)


@dataclass(frozen=True)
class Suspect:
    case: Case
    source: Sample
    fourth: FourthView | None
    box: Box
    mask: Tensor  # within the box

    def pieces(self, mask: Tensor) -> list[Self]:
        """Of a mask within the box, the largest first."""
        sized = [(int(piece.count_nonzero()), box, piece) for box, piece in Pieces(mask).each()]
        sized.sort(key=lambda each: -each[0])
        return [replace(self, box=nested(self.box, box), mask=piece) for n, box, piece in sized if n >= FEWEST_VOXELS]

    def parts(self) -> list[Self]:
        """Each finding apart from what lies around it, so that a faint lesion cannot hide beside a plain one."""
        marked = self.mask & self.case.marked(self.source.logits(box=self.box))
        cores = marked & self.fourth.enhancement.clear[self.box] if self.fourth else marked
        if not (findings := self.pieces(cores)):
            return [self]
        own = ndimage.maximum_filter(Pieces(marked).touching(cores).cpu().numpy(), 2 * SLOPE + 1)
        return findings + self.pieces(self.mask & ~torch.from_numpy(own).to(marked.device))

    def hurdles(self) -> list[Hurdle]:
        """The hardest first."""
        return sorted(self._hurdles(), key=lambda hurdle: hurdle.lead)

    def _hurdles(self) -> Iterator[Hurdle]:
        """The source model must mark it. Then the fourth view must uphold it, unless the guard protects it."""
        logits = self.source.logits(box=self.box)
        yield (marked := self._hurdle(logits, {self.source: 1}, 0, BARELY))
        if (fourth := self.fourth) and marked.lead > -1:
            joined = fourth.joined(logits, fourth.sample.logits(logits, self.box), self.box)
            either = [self._hurdle(joined, {self.source: 1 - fourth.weight, fourth.sample: fourth.weight}, FIRM, FIRM)]
            if self._enhances_clearly:
                either.append(self._hurdle(logits, {self.source: 1}, SURE, SURE))
            yield max(either, key=lambda hurdle: hurdle.lead)

    def _hurdle(self, logits: Tensor, weights: dict[Sample, float], low: float, high: float) -> Hurdle:
        """A peak between `low` and `high` may go either way."""
        odds = foreground(self.case.lesions(logits)).masked_fill_(~self.mask, -torch.inf)
        place = torch.unravel_index(odds.argmax(), odds.shape)
        peak, voxel = float(odds[place]), tuple(int(at) + span.start for at, span in zip(place, self.box, strict=True))
        errors = {sample: weight * sample.error_at(voxel) for sample, weight in weights.items() if weight}
        lead = (peak - min(max(peak, low), high)) / max(SWAY * math.hypot(*errors.values()), 1e-6)
        samples = sorted(errors, key=errors.__getitem__, reverse=True)
        # One mirroring may be blind to a lesion that all the others see.
        seen_once = [each for each in samples if lead <= -1 and self._enhances_clearly and each.passes_at(voxel) < 2]
        return Hurdle(0, voxel, seen_once) if seen_once else Hurdle(lead, voxel, samples)

    @property
    def _enhances_clearly(self) -> bool:
        return self.fourth is not None and bool(self.fourth.enhancement.clear[self.box][self.mask].any())


def settle(case: Case, source: Sample, fourth: FourthView | None, suspected: Tensor) -> Tensor:
    """Draws passes for the suspects, then for all that clearly enhances. Returns where they rule a lesion out."""
    everywhere = Suspect(case, source, fourth, whole(case.shape), suspected)
    suspects, budget = everywhere.pieces(suspected), BUDGET // case.predictor.ensemble.cube[0] ** 2
    left = _in_turn(suspects, budget, budget)
    if fourth and left:
        _in_turn(everywhere.pieces(fourth.enhancement.clear), left, budget)
    ruled_out = torch.zeros_like(suspected)
    for part in (part for suspect in suspects for part in suspect.parts()):
        if part.hurdles()[0].lead <= -1:
            ruled_out[part.box] |= part.mask
    return ruled_out


def _in_turn(suspects: Sequence[Suspect], left: int, budget: int) -> int:
    """A pass at a time for each that is in doubt. Returns how many are left."""
    waiting = deque(suspects)
    while waiting and left:
        suspect, before = waiting.popleft(), left
        for hurdles in map(Suspect.hurdles, suspect.parts()):
            # The fewer passes are left, the sooner a suspect that leads has the benefit of the doubt.
            doubts = [hurdle for hurdle in hurdles if hurdle.lead < left / budget]
            if left and hurdles[0].lead > -1 and any(hurdle.look_closer() for hurdle in doubts):
                left -= 1
        if left < before:
            waiting.append(suspect)
    return left
