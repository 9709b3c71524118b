"""A network that marks whatever is bright, and a patient whose gland is as bright as her tumour."""

from dataclasses import replace

import pytest
import torch

from muviseg.adaptation import guard, paper, quality
from muviseg.adaptation.agreement import dice
from muviseg.adaptation.case import Signals
from muviseg.adaptation.enhancement import Enhancement
from muviseg.adaptation.focus import Focused
from muviseg.adaptation.fourth_view import MOST_WEIGHT, FourthView
from muviseg.adaptation.learner import Learner
from muviseg.adaptation.methods import METHODS
from muviseg.adaptation.muvi import from_four_views
from muviseg.adaptation.options import AdaptationOptions
from tests.networks import ball, tiny_case

SHAPE = (24, 40, 24)
TUMOUR, GLAND, CORE = (ball(SHAPE, (12, y, 12), radius)[1] for y, radius in ((10, 5.5), (29, 6.5), (10, 3)))


def patient(early=1.0, late=1.0, core=False, pre_moved=0):
    post = 1 + 4 * (TUMOUR | GLAND).float()
    enhancing = TUMOUR & ~CORE if core else TUMOUR
    pre = torch.where(enhancing, post / (1 + early), post)
    noise = 0.1 * torch.randn(3, *SHAPE, generator=torch.Generator().manual_seed(0))
    phases = pre.roll(pre_moved, 0), post, torch.where(enhancing, pre * (1 + late), pre)
    return replace(tiny_case(image=post - 1 + 3 * noise[1]), signals=Signals(*map(torch.add, phases, noise)))


def result(case, method="muvi", **options):
    logits, fallback = guard.safe_logits(case, METHODS[method](case, AdaptationOptions(**options)))
    assert fallback is None
    return case.marked(logits)


def test_bright_gland_that_does_not_enhance_is_removed_though_the_model_is_sure_of_it():
    case = patient()
    assert case.confident[GLAND].float().mean() > 0.7
    assert result(case, fourth_view=False)[GLAND].float().mean() > 0.7
    assert dice(result(case).byte(), TUMOUR.byte()) > 0.85


@pytest.mark.parametrize("kind", [{"core": True}, {"early": 0.12, "late": 1.0}, {"pre_moved": 4}])
def test_a_necrotic_core_slow_enhancement_and_motion_do_not_cost_the_lesion(kind):
    found = result(patient(**kind))
    assert found[TUMOUR].float().mean() > 0.7
    assert found[CORE].all()


def test_a_network_that_cannot_read_the_subtraction_is_not_heard(monkeypatch):
    case = patient()
    parts = case, Enhancement(case.signals, None)
    assert FourthView(*parts).weight == MOST_WEIGHT
    monkeypatch.setattr(FourthView, "_normalised", lambda self, difference: 0.01 * difference)
    assert FourthView(*parts).weight == 0
    assert dice(result(case).byte(), TUMOUR.byte()) > 0.85  # the measured enhancement still is


@pytest.mark.parametrize("method", ["none", "paper"])
def test_other_methods_ignore_the_enhancement_and_the_region(method):
    case = replace(patient(), inside=~GLAND)
    assert torch.equal(result(case, method), result(replace(case, signals=None, inside=None), method))


def test_outside_the_region_nothing_is_adapted_or_scored():
    inside = torch.arange(SHAPE[1])[None, :, None].expand(SHAPE) < 20
    case = replace(patient(), signals=None, inside=inside)
    adapted = METHODS["muvi"](case, AdaptationOptions())
    assert torch.equal(guard.safe_logits(case, adapted)[0][:, ~inside], Focused.of(case).unconfined[:, ~inside])
    assert 0.7 * TUMOUR.sum() < quality.assess(case, adapted).voxels < 1.5 * TUMOUR.sum()


def test_voxels_of_unknown_label_are_not_learnt_from():
    case = patient()
    patch, label = case.image[:, 4:20, 2:18, 4:20], TUMOUR[4:20, 2:18, 4:20].byte()
    network = Learner(case.predictor.ensemble.networks[0], case.predictor.runtime, "norms", torch.optim.Adam)
    half = torch.arange(16)[:, None, None] < 8
    right, unknown, wrong = (
        paper.total_loss(network, patch, torch.where(half, instead, label), AdaptationOptions()).item()
        for instead in (label, paper.UNKNOWN, 0)
    )
    assert unknown == pytest.approx(right, abs=0.1 * (wrong - right))


@pytest.mark.parametrize(("settled", "exact", "learns"), [(0.5, False, False), (1, False, True), (0.5, True, True)])
def test_views_that_already_agree_are_not_co_trained(monkeypatch, settled, exact, learns):
    monkeypatch.setattr("muviseg.adaptation.muvi.SETTLED", settled)
    case = patient()
    case = replace(case, predictor=tiny_case(exact=exact).predictor)
    assert any(term.states for term in METHODS["muvi"](case, AdaptationOptions()).terms) == learns


def test_a_permuted_view_alone_cannot_protect_what_the_subtraction_dismisses():
    fourth = FourthView(patient(), Enhancement(patient().signals, None))
    case, faint = Focused.of(fourth.case, fourth), torch.stack([torch.zeros(SHAPE), torch.where(TUMOUR, 1.0, -9)])
    case.__dict__.update(source=faint, views=(faint, 5 * faint, 5 * faint))
    assert case.confident.any() and not from_four_views(case, fourth, AdaptationOptions()).bounds.confident.any()
