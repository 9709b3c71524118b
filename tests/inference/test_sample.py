"""A sample is drawn from nnU-Net's own passes, so it ends at nnU-Net's logits."""

import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from muviseg.inference.boxes import whole
from muviseg.inference.sample import Sample
from muviseg.inference.views import MAIN, VIEWS
from muviseg.inference.windows import Windows
from tests.networks import ball, tiny_case


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    patch=st.tuples(*[st.sampled_from([4, 15, 16, 40, 56])] * 3),
    extra=st.tuples(*[st.integers(-20, 45)] * 3),
    margin=st.integers(0, 4),
    density=st.sampled_from([1e-4, 1e-3, 1]),
    seed=st.integers(0, 99),
)
def test_every_voxel_of_the_mask_is_held_by_some_window(patch, extra, margin, density, seed):
    shape = np.clip(np.add(patch, extra), 1, np.multiply(patch, 3)).tolist()
    mask = torch.from_numpy(np.random.default_rng(seed).random(shape) < density)
    grid, held = Windows(shape, patch), torch.zeros(shape, dtype=torch.bool)
    for index in grid.holding(mask, margin):
        _, in_image = grid.meeting(index, margin, whole(shape))
        held[in_image] = True
    assert held[mask].all()


@pytest.mark.parametrize("length", range(10, 75, 3))
def test_a_sweep_sees_every_voxel_with_the_fewest_windows_whatever_the_images_size(length):
    case, passes = tiny_case(image=ball((length, 30, 16))[0]), []
    sample = Sample(case.predictor.reporting(passes.append), case.image)
    sample.sweep(torch.ones(case.shape, dtype=torch.bool))
    assert sum(passes) == 2 * max(1, math.ceil((length - 2) / 14))
    assert sample.logits(prior=torch.tensor(torch.nan)).isfinite().all()


def exhausted(sample, shape):
    for voxel in itertools.product(*(range(0, side, 3) for side in shape)):
        while sample.draw_at(voxel):
            pass
    return sample


@pytest.mark.parametrize(
    ("views", "model"),
    [([MAIN], {}), ([MAIN], {"folds": (0, 1)}), (VIEWS, {"patch": (8, 16, 24)})],
    ids=["one fold", "folds that divide the mirrorings", "views of an uneven patch"],
)
def test_all_its_passes_give_the_exact_logits(views, model):
    case, passes, exact_passes = tiny_case(**model), [], []
    exact = tiny_case(exact=True, **model).predictor.reporting(exact_passes.append)
    sample = exhausted(Sample(case.predictor.reporting(passes.append), case.image, views), case.shape)
    difference = sample.logits() - Sample(exact, case.image, views).logits()
    assert difference.abs().max() < 0.02  # a window's rim has no say
    assert sum(passes) == sum(exact_passes)
    assert sample.error_at((9, 12, 8)) < 0.01


def test_each_pass_lessens_the_error():
    case, voxel = tiny_case(), (9, 12, 8)
    sample, errors = Sample(case.predictor, case.image), []
    while sample.draw_at(voxel):
        errors.append(sample.error_at(voxel))
    assert errors == sorted(errors, reverse=True) and errors[0] > 0.9 > 0.05 > errors[-1]


def test_a_second_pass_is_the_opposite_mirroring_of_the_first():
    image, windows = ball((16, 16, 16))[0], []
    case = tiny_case(image=image)
    case.predictor._networks[0].register_forward_pre_hook(lambda _, inputs: windows.append(inputs[0]))
    Sample(case.predictor, case.image).cover(image > 2, 1, passes=4)
    assert all(torch.equal(windows[n].flip(2, 3, 4), windows[n + 1]) for n in (0, 2)) and len(windows) == 4


@pytest.mark.parametrize("view", VIEWS)
def test_a_cover_finds_the_lesion_in_place_repeats_no_pass_and_leaves_the_prior_elsewhere(view):
    image, truth = ball((40, 28, 20))
    case, passes = tiny_case(image=image), []
    sample = Sample(case.predictor.reporting(passes.append), case.image, [view])
    sample.cover(truth, 2)
    first = sum(passes)
    sample.cover(truth, 2)
    prior = torch.stack([torch.full(truth.shape, 7.0), torch.zeros(truth.shape)])
    logits, box = sample.logits(prior), (slice(3, 20), slice(5, 9), slice(0, 20))
    found = logits[1] > logits[0]
    assert 2 * (found & truth).sum() / (found.sum() + truth.sum()) > 0.85
    assert sum(passes) == first <= 2
    assert torch.equal(logits[:, -1], prior[:, -1])
    assert torch.equal(sample.logits(prior[:, *box], box), logits[:, *box])
