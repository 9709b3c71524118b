"""Moving values between a scan's grid and others."""

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk
from highdicom import Volume, VolumeGeometry
from scipy import ndimage

ROWS_AT_ONCE = 8


def averaged(image: Volume, step_mm: float, finer_too: bool = True) -> Volume:
    """The mean of the image over cells of about `step_mm`; an axis that is coarser stays so unless `finer_too`."""
    # A tie is not left to the precision in which a file stores its spacing.
    shape = [max(1, round(extent / step_mm + 1e-3)) for extent in image.physical_extent]
    shape = shape if finer_too else np.minimum(shape, image.spatial_shape).tolist()
    return _regridded(image, shape).with_array(pooled(image.array, shape))


def pooled(values: np.ndarray, shape: Sequence[int], extent: Sequence[Sequence[float]] | None = None) -> np.ndarray:
    """The mean of `values` over each cell of a grid of `shape`, whose edges are theirs unless `extent` gives others."""
    extent = extent or [(0, side) for side in values.shape]
    return _multiplied(values, [_overlaps(*along) for along in zip(values.shape, shape, extent, strict=True)])


def interpolated(values: np.ndarray, shape: Sequence[int], box: Sequence[slice] = (slice(None),) * 3) -> np.ndarray:
    """`values` resampled linearly to `shape`, within `box` of that."""
    matrices = [_tents(old, new)[span] for old, new, span in zip(values.shape, shape, box, strict=True)]
    return _multiplied(values, matrices)


def resampled(
    array: np.ndarray, matrix: np.ndarray, offset: np.ndarray, shape: Sequence[int], extend: bool = True
) -> np.ndarray:
    """`array` at `matrix @ index + offset` for each index of `shape`; beyond its edge zero, unless `extend`."""
    transform = sitk.AffineTransform(matrix[::-1, ::-1].ravel().tolist(), offset[::-1].tolist())
    resampler = sitk.ResampleImageFilter()
    resampler.SetSize([int(side) for side in shape[::-1]])
    resampler.SetTransform(transform)
    resampler.SetUseNearestNeighborExtrapolator(extend)
    return sitk.GetArrayFromImage(resampler.Execute(sitk.GetImageFromArray(array)))


def box_mean(values: np.ndarray, size: Sequence[int] | np.ndarray) -> np.ndarray:
    """scipy's uniform_filter, as three matrix products: several times quicker on a box around a finding."""
    identities = (np.eye(length, dtype=np.float32) for length in values.shape)
    return _multiplied(values, [ndimage.uniform_filter1d(*pair, axis=0) for pair in zip(identities, size, strict=True)])


def _regridded(image: Volume, shape: Sequence[int]) -> VolumeGeometry:
    return VolumeGeometry.from_components(
        shape,
        spacing=np.divide(image.physical_extent, shape).tolist(),
        center_position=image.center_position,
        direction=image.direction.tolist(),
        coordinate_system="PATIENT",
    )


def _multiplied(values: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    """A matrix along each axis, in the order that keeps the arrays smallest."""
    shrinks = [len(matrix) < side for matrix, side in zip(matrices, values.shape, strict=True)]
    for axis in sorted(range(3), key=lambda axis: axis if shrinks[axis] else 5 - axis):
        values = _along(values, matrices[axis].astype(np.float32), axis)
    return values


def _along(values: np.ndarray, matrix: np.ndarray, axis: int) -> np.ndarray:
    """A few rows at a time, on the band of `values` that they draw on, so that the work grows only as the volume."""
    result = np.empty((*values.shape[:axis], len(matrix), *values.shape[axis + 1 :]), np.float32)
    for start in range(0, len(matrix), ROWS_AT_ONCE):
        rows = matrix[start : start + ROWS_AT_ONCE]
        used = np.flatnonzero(rows.any(axis=0))
        band = slice(used[0], used[-1] + 1) if len(used) else slice(0)
        part = np.ascontiguousarray(values[(slice(None),) * axis + (band,)], np.float32)
        out = result[(slice(None),) * axis + (slice(start, start + ROWS_AT_ONCE),)]
        if axis == 2:
            np.matmul(part, rows[:, band].T, out=out)
        else:
            np.matmul(rows[:, band], part.swapaxes(axis, 1), out=out.swapaxes(axis, 1))
    return result


def _overlaps(old: int, new: int, extent: Sequence[float]) -> np.ndarray:
    low, high = sorted(extent)
    edges, starts = np.linspace(low, high, new + 1)[:, None], np.arange(old)
    overlaps = (np.minimum(edges[1:], starts + 1) - np.maximum(edges[:-1], starts)).clip(min=0) * new / (high - low)
    return overlaps if low == extent[0] else overlaps[::-1]


def _tents(old: int, new: int) -> np.ndarray:
    places = ((np.arange(new) + 0.5) * old / new - 0.5).clip(0, old - 1)
    return (1 - np.abs(places[:, None] - np.arange(old))).clip(min=0)
