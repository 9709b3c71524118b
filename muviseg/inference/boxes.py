"""Axis-aligned parts of a tensor."""

from collections.abc import Sequence

from torch import Tensor

Box = tuple[slice, ...]
Voxel = tuple[int, ...]


def whole(shape: Sequence[int]) -> Box:
    return tuple(slice(0, side) for side in shape)


def nested(outer: Box, inner: Box) -> Box:
    """Where a box that is given within another lies."""
    return tuple(slice(a.start + b.start, a.start + b.stop) for a, b in zip(outer, inner, strict=True))


def bounding_box(mask: Tensor) -> Box | None:
    """The smallest box around the true voxels; None if there are none."""
    box = []
    for _ in range(mask.ndim):
        # Each step projects one axis away, so the whole mask is read only twice. Bytes reduce faster than booleans.
        mask = mask.byte()
        occupied = mask.reshape(len(mask), -1).amax(dim=1).nonzero()
        if not len(occupied):
            return None
        box.append(slice(int(occupied[0]), int(occupied[-1]) + 1))
        mask = mask[box[-1]].amax(dim=0)
    return tuple(box)
