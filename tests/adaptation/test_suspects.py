"""A network whose answer sways with the mirroring, as a real one's does for a faint lesion."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from muviseg.adaptation import guard, suspects
from muviseg.adaptation.case import Case, Signals
from muviseg.adaptation.muvi import muvi
from muviseg.adaptation.options import AdaptationOptions
from muviseg.inference.ensemble import Ensemble
from muviseg.inference.predictor import Predictor
from tests.networks import CPU, ball

SHAPE, CENTRE = (32, 32, 32), (8, 9, 10)
LESION = ball(SHAPE, CENTRE, 3)[1]
BACKGROUND = -8.0


class Swaying(nn.Module):
    """Gives the lesion the log-odds listed for the octant in which it appears. A subtraction's is always plain."""

    def __init__(self, odds):
        super().__init__()
        self.odds = odds

    def forward(self, window):
        bright = window[0, 0] > 2
        z, y, x = (bright.nonzero().float().mean(dim=0) > 16).tolist()
        is_post = window.min() < -5
        odds = torch.where(bright, self.odds[4 * z + 2 * y + x] if is_post else 12.0, BACKGROUND)
        return torch.stack([torch.zeros_like(odds), odds])[None]


def outcome(odds, exact=False, with_pre=True):
    """Whether the lesion is found, and how many passes that took."""
    image, passes = 4.0 * LESION, []
    image[0, 0, 0] = -9
    predictor = Predictor(Ensemble((Swaying(odds),), 2, SHAPE, 1, (0, 1, 2)), CPU, exact).reporting(passes.append)
    case = replace(Case(image[None], predictor), signals=Signals(torch.ones(SHAPE), 1 + 1.0 * LESION))
    logits, _ = guard.safe_logits(case, muvi(case, AdaptationOptions(fourth_view=with_pre)))
    return bool(case.marked(logits)[LESION].float().mean() > 0.5), sum(passes)


def turned(odds, places):
    return [odds[(octant + places) % 8] for octant in range(8)]


@pytest.mark.parametrize("places", range(8))
@pytest.mark.parametrize(
    ("odds", "is_lesion"),
    [
        ([4.5, 0.6, 0.3, 1.9, 0.6, 3.6, 4.1, -4.0], True),
        ([-1.2, 2.9, 2.1, -2.0, 4.2, -2.5, -2.9, 2.2], True),
        ([-7.0, 2, 2, 2, 2, 2, 2, 2], True),
        ([-3.0, -3.7, 3.4, -3.3, -2.7, -4.2, -0.4, 2.7], False),
    ],
    ids=["faint", "barely seen", "hidden from one mirroring", "marked by two mirrorings only"],
)
def test_the_default_decides_as_exact_does_whichever_mirroring_comes_first(odds, is_lesion, places):
    assert outcome(turned(odds, places))[0] == outcome(turned(odds, places), exact=True)[0] == is_lesion


@pytest.mark.parametrize("with_pre", [True, False])
def test_a_plain_lesion_takes_fewer_passes_than_a_faint_one(with_pre):
    assert outcome([9.0] * 8, with_pre=with_pre)[1] <= outcome([0.5] * 8, with_pre=with_pre)[1] - 4


def test_doubt_cannot_cost_more_than_the_budget(monkeypatch):
    monkeypatch.setattr(suspects, "BUDGET", SHAPE[0] ** 2)
    assert outcome([0.5] * 8) == outcome([9.0] * 8)
