"""The patient's own enhancement as a fourth view.

The three views of one image share its mistakes, such as bright gland. The subtraction is an independent witness, and it
is heard twice: through the network's opinion of it, and through the enhancement measured in each voxel.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import avg_pool3d, pad

from muviseg.adaptation.case import Case
from muviseg.adaptation.enhancement import Enhancement
from muviseg.enclosure import with_enclosed
from muviseg.inference.boxes import Box, bounding_box
from muviseg.inference.sample import RIM, Sample
from muviseg.inference.views import VIEWS

MOST_WEIGHT = 0.7  # of the network's opinion of the subtraction, beside that of the post-contrast volume
FIRM = 2.0  # log-odds that a finding must reach somewhere, once the fourth view has been heard
CONTROL_PASSES = (2, 4)  # the second only if the first leaves doubt
CONTROL_RADIUS = 0.1  # in patch sides


@dataclass(frozen=True)
class FourthView:
    case: Case
    enhancement: Enhancement

    @cached_property
    def subtraction(self) -> Tensor:
        """As a network takes it whose one channel is the post-contrast volume."""
        return self._normalised(self.enhancement.difference)

    @cached_property
    def sample(self) -> Sample:
        """From all three views, since a streak of gland often passes for a lesion in only one."""
        return Sample(self.case.predictor, self.subtraction[None], VIEWS)

    @cached_property
    def weight(self) -> float:
        """Not every network can read a subtraction. This one counts as far as it finds a lesion planted in this one."""
        if not self.case.takes_post_alone:
            return 0
        patch, difference, middle = self.case.predictor.ensemble.patch, self.enhancement.difference, self._middle()
        along = list(zip(middle, patch, self.case.shape, strict=True))
        box = tuple(slice(start := max(0, min(at - side // 2, n - side)), start + side) for at, side, n in along)
        axes = (
            torch.arange(n, device=difference.device)[span] - at for (at, _, n), span in zip(along, box, strict=True)
        )
        depth = CONTROL_RADIUS * min(patch) - torch.stack(torch.meshgrid(*axes, indexing="ij")).float().norm(dim=0)
        planted = self._normalised(difference[box].maximum(self.enhancement.gland_signal * (2 * depth).sigmoid()))
        control = Sample(self.case.predictor, planted[None])
        for passes in CONTROL_PASSES:
            control.cover(depth > 0, RIM, passes)
            if (found := float(self.case.marked(control.logits())[depth > 0].float().mean())) >= 0.5:
                break
        return MOST_WEIGHT * min(1, 2 * found)

    def measured(self, logits: Tensor, box: Box = ()) -> Tensor:
        """`logits`, less what the measured enhancement has against each lesion label."""
        lesion = torch.zeros(len(logits), 1, 1, 1, device=logits.device)
        lesion[self.case.lesion_labels] = 1
        return logits.addcmul(lesion, self.enhancement.evidence[box])

    def joined(self, logits: Tensor, opinion: Tensor, box: Box = ()) -> Tensor:
        """Logits of the post-contrast volume, corrected by the subtraction."""
        return self.measured(logits.lerp(opinion, self.weight), box)

    def with_cores(self, joined: Tensor, logits: Tensor) -> Tensor:
        """A necrotic core does not enhance, so `logits` decide whatever a lesion in `joined` encloses."""
        marked = self.case.marked(joined)
        enclosed = torch.zeros_like(marked)
        if box := bounding_box(marked):
            enclosed[box] = torch.from_numpy(with_enclosed(marked[box].cpu().numpy()))
        return torch.where(enclosed & ~marked, logits, joined)

    def _middle(self) -> list[int]:
        """A voxel well inside the breast."""
        step = max(1, min(8, *self.case.shape))
        room = avg_pool3d(pad(avg_pool3d(self.enhancement.inside[None].float(), step), [2] * 6), 5, 1)[0]
        return [int(index) * step + step // 2 for index in torch.unravel_index(room.argmax(), room.shape)]

    @cached_property
    def _scaling(self) -> tuple[Tensor, Tensor]:
        post = self.case.image[self.case.post_channel or 0]
        (spread, mean), (wanted, wanted_mean) = map(torch.std_mean, (self.enhancement.difference, post))
        gain = wanted / spread.clamp(min=1e-6)
        return gain, wanted_mean - gain * mean

    def _normalised(self, difference: Tensor) -> Tensor:
        """With the prepared image's mean and spread, whichever way the model normalises."""
        gain, offset = self._scaling
        return (difference * gain).add_(offset)
