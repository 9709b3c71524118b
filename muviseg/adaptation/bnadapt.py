"""BNAdapt: the source's batch-norm statistics as a prior for the image's (Schneider et al., 2020)."""

from muviseg.adaptation.batch_statistics import check_method, measure_folds
from muviseg.adaptation.case import Adapted, Case, Term
from muviseg.adaptation.options import AdaptationOptions

PRIOR_STRENGTH = 16  # N: the source counts as this many images
IMAGE_WEIGHT = 1 / (PRIOR_STRENGTH + 1)


def bnadapt(case: Case, options: AdaptationOptions) -> Adapted:
    """μ ← N/(N + 1)·μ_source + 1/(N + 1)·μ_image, and σ² likewise."""
    check_method("bnadapt", case.predictor.ensemble)
    return Adapted((Term(states=measure_folds(case, IMAGE_WEIGHT)),))
