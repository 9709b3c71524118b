"""PTN: prediction-time batch normalisation (Nado et al., 2020)."""

from muviseg.adaptation.batch_statistics import check_method, measure_folds
from muviseg.adaptation.case import Adapted, Case, Term
from muviseg.adaptation.options import AdaptationOptions


def ptn(case: Case, options: AdaptationOptions) -> Adapted:
    """μ, σ² ← those of the test batch, which here is the image."""
    check_method("ptn", case.predictor.ensemble)
    # No prior: the source's scout would hide the false lesions that these statistics can bring out anywhere.
    return Adapted((Term(states=measure_folds(case, image_weight=1)),))
