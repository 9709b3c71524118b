from functools import cache

import numpy as np
import pytest
from scipy import ndimage

from muviseg.anatomy import body_parts
from muviseg.anatomy.breast_region import BreastRegion
from muviseg.anatomy.regions import Region, whole
from muviseg.findings.setting_aside import take_wall
from muviseg.phantoms.body import BREAST, ELSEWHERE
from muviseg.phantoms.cases import side_of_lesions
from muviseg.phantoms.patient import Patient
from muviseg.phantoms.scanner import Scanner, acquire, field_of_view
from tests.findings.shapes import ellipsoid, grid


def region_of(image):
    return BreastRegion.from_parts(image.spatial_shape, *body_parts.probabilities(image))


def first_patient(is_wanted):
    return next(filter(is_wanted, (Patient(seed, 1, varied=True) for seed in range(1100, 1300))))


PATIENTS = {
    "very small": lambda patient: patient.body.breast_radii[1] < 35,
    "very large": lambda patient: patient.body.breast_radii[1] > 150,
    "implants": lambda patient: patient.has_implants,
    "mastectomy": lambda patient: min(patient.body.lengths) < 0.1,
    "tumour in the axilla": lambda patient: patient.lesions[0].centre[1] > 30,
}


@pytest.mark.parametrize("plane", ["axial", "sagittal"])
@pytest.mark.parametrize("kind", PATIENTS)
def test_the_region_holds_the_breasts_and_no_organ(kind, plane):
    patient = first_patient(PATIENTS[kind])
    breasts = "both" if plane == "axial" else side_of_lesions(patient)
    scanner = Scanner(shading=0.5, noise=0.1, seed=patient.seed)
    exam = acquire(patient, field_of_view(patient, plane, (2.2, 3, 3), breasts, depth=110), [90], scanner)
    region = region_of(exam.phases[0])
    inside = region.depth_in(whole(exam.parts)) > 0
    breast, chest = (ndimage.binary_erosion(exam.parts.array == part, iterations=2) for part in (BREAST, ELSEWHERE))
    assert inside[breast].mean() > 0.97
    assert inside[chest].mean() < 0.06  # some of the ribs
    assert not region.beyond(Region.of(exam.truth.array > 0)).any()


def test_noise_shows_no_breast():
    geometry = grid((40, 50, 50), (4, 4, 4))
    assert region_of(geometry.with_array(np.random.default_rng(0).rayleigh(size=(40, 50, 50)).astype("f"))) is None


GRID = grid((60, 120, 60), (1, 1, 1))


@cache
def behind_y_zero(island_mm=0):
    chest = ellipsoid(GRID, (0, 1000, 0), [1000] * 3) | ellipsoid(GRID, (0, -30, 0), [island_mm + 1e-3] * 3)
    shares = (GRID.with_array(np.float32(mask)) for mask in (np.zeros_like(chest), ~chest, chest))
    return BreastRegion.from_parts(GRID.spatial_shape, *shares)


def beyond(*balls, island_mm=0):
    mask = np.any([ellipsoid(GRID, (0, y, 0), [radius] * 3) for y, radius in balls], axis=0)
    finding = Region.of(mask)
    return Region(finding.box, behind_y_zero(island_mm).beyond(finding)).within(whole(GRID)), mask


def test_a_tumour_that_grows_into_the_wall_stays_whole():
    assert not beyond((-1, 12))[0].any()


def test_growing_a_finding_inside_the_region_does_not_bring_an_organ_in():
    organ, grown = (ellipsoid(GRID, (0, y, 0), [radius] * 3) for y, radius in ((16, 18), (-14, 16)))
    finding = Region.of(organ | grown)
    assert not behind_y_zero().beyond(finding).any()
    outside = Region(finding.box, behind_y_zero().beyond(finding, GRID.with_array(np.uint8(organ)))).within(whole(GRID))
    assert outside[ellipsoid(GRID, (0, 18, 0), [15] * 3)].all()
    assert not outside[ellipsoid(GRID, (0, -16, 0), [14] * 3)].any()


def test_an_organ_that_strays_over_the_edge_is_outside_whole():
    assert np.array_equal(*beyond((22, 25)))


def test_a_tumour_that_touches_an_organ_is_parted_from_it():
    outside, _ = beyond((24, 25), (-7, 8))
    assert not outside[ellipsoid(GRID, (0, -8, 0), [7] * 3)].any()
    assert outside[ellipsoid(GRID, (0, 26, 0), [23] * 3)].all()


def test_what_the_breast_encloses_is_never_chest():
    assert not beyond((-30, 14), island_mm=15)[0].any()


@pytest.mark.parametrize(("y", "gained", "is_kept"), [(0, 1.2, False), (-2, 1.2, False), (0, 3, True), (-5, 1.2, True)])
def test_a_finding_half_in_the_wall_must_stand_out_from_it(y, gained, is_kept):
    mask = ellipsoid(GRID, (0, y, 0), [8] * 3)
    labels, pre, post = map(GRID.with_array, (np.uint8(mask), np.ones(mask.shape), np.where(mask, 1 + gained, 2.0)))
    wall = take_wall(labels, [1], behind_y_zero(), pre, post)
    assert (np.array_equal(labels.array, mask), len(wall)) == (is_kept, 0 if is_kept else 1)
