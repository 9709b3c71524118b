import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate

from muviseg.anatomy.grids import interpolated, pooled

VALUES = np.random.default_rng(0).integers(0, 4096, (36, 60, 44)).astype(np.uint16)


def test_pooling_gives_the_mean_of_each_cell():
    cells = VALUES.reshape(18, 2, 20, 3, 11, 4).mean(axis=(1, 3, 5))
    np.testing.assert_allclose(pooled(VALUES, cells.shape), cells, rtol=1e-6)


def test_cells_beyond_the_values_are_empty():
    result = pooled(VALUES, (72, 60, 44), [(-36, 36), (0, 60), (0, 44)])
    assert not result[:36].any() and np.array_equal(result[36:], VALUES)


@pytest.mark.parametrize("shape", [(9, 70, 44), (50, 17, 90)])
def test_how_the_values_lie_in_memory_changes_no_digit(shape):
    turned = np.ascontiguousarray(VALUES[::-1].transpose(2, 0, 1)).transpose(1, 2, 0)[::-1]
    assert np.array_equal(pooled(turned, shape), pooled(VALUES, shape))


def test_interpolation_in_a_box_matches_torchs():
    shape, box = (80, 61, 100), (slice(3, 40), slice(None), slice(50, 51))
    expected = interpolate(torch.from_numpy(VALUES.astype(float))[None, None], shape, mode="trilinear")[0, 0]
    np.testing.assert_allclose(interpolated(VALUES, shape, box), expected[box], rtol=1e-5)
