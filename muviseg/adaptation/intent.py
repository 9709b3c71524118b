"""InTent: integrated entropy weighting over mixtures of batch-norm statistics (Dong et al., 2024)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from muviseg.adaptation.agreement import labels_of
from muviseg.adaptation.batch_statistics import check_method, measure_folds, statistics_of
from muviseg.adaptation.case import Adapted, Case, Term
from muviseg.adaptation.options import AdaptationOptions

BETWEEN = (0.2, 0.4, 0.6, 0.8)  # λ, besides 0 and 1


def mixtures(case: Case) -> list[Tensor]:
    """Logits under the statistics (1 − λ)·source + λ·image, from λ = 0 to λ = 1."""
    image_statistics = measure_folds(case, image_weight=1)

    def scout(weight: float, prior: Tensor | None = None) -> Tensor:
        states = [
            {name: value.to(image[name]).lerp(image[name], weight) for name, value in statistics_of(source).items()}
            for source, image in zip(case.predictor.ensemble.networks, image_statistics, strict=True)
        ]
        return case.predictor.with_states(states).scout(case.image, prior=prior)

    first, last = case.scout, scout(1)
    either_end = torch.maximum(first - first[0], last - last[0])
    return [first, *(scout(weight, either_end) for weight in BETWEEN), last]


def balanced_entropy(logits: Tensor) -> Tensor:
    """The mean of the predicted foreground's entropy and the background's, so that a small lesion counts."""
    entropy, found = torch.special.entr(logits.softmax(dim=0)).sum(dim=0), labels_of(logits) > 0
    return torch.stack([entropy[found].mean(), entropy[~found].mean()]).nanmean()


def weights(predictions: Sequence[Tensor]) -> Tensor:
    """w = softmax(−H / (max H − min H))"""
    h = torch.stack([balanced_entropy(logits) for logits in predictions])
    return (-(h - h.min()) / (h.max() - h.min()).clamp(min=1e-12)).softmax(dim=0)


def intent(case: Case, options: AdaptationOptions) -> Adapted:
    """p = Σ_λ w_λ·p_λ"""
    check_method("intent", case.predictor.ensemble)
    predictions = mixtures(case)
    log_terms = [
        weight.log() + case.as_if_mirrored(logits).log_softmax(dim=0)
        for weight, logits in zip(weights(predictions), predictions, strict=True)
    ]
    return Adapted((Term(logits=torch.stack(log_terms).logsumexp(dim=0)),))
