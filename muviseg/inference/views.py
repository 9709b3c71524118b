"""The three views of a volume: its axes as they are, and their two cyclic permutations."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class View:
    first_axis: int  # the image axis that the network sees as its slice axis

    def of(self, tensor: Tensor) -> Tensor:
        return _roll_axes(tensor, self.first_axis)

    def back(self, tensor: Tensor) -> Tensor:
        return _roll_axes(tensor, -self.first_axis)

    def sides(self, patch: Sequence[int]) -> tuple[int, ...]:
        """Those of the network's patch, along the image's own axes."""
        return tuple(patch[(axis - self.first_axis) % 3] for axis in range(3))


def _roll_axes(tensor: Tensor, shift: int) -> Tensor:
    return tensor.movedim([-3 + (axis + shift) % 3 for axis in range(3)], [-3, -2, -1])


VIEWS = (View(0), View(1), View(2))
MAIN = VIEWS[0]
