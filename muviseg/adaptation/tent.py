"""Tent: test-time entropy minimisation (Wang et al., 2021), reset for each image."""

from functools import partial
from itertools import cycle, islice

import torch
from torch import Tensor, nn

from muviseg.adaptation.batch_statistics import batches, check_method, measure
from muviseg.adaptation.case import Adapted, Case, Term
from muviseg.adaptation.learner import Learner
from muviseg.adaptation.options import AdaptationOptions
from muviseg.inference.runtime import State

STEPS = 10
LEARNING_RATE = 1e-3


def mean_entropy(network: Learner, batch: Tensor) -> Tensor:
    """H(ŷ) = −Σ_c p(ŷ_c) log p(ŷ_c), averaged over voxels."""
    log_p = network(batch)[0].log_softmax(dim=1)
    return -(log_p.exp() * log_p).sum(dim=1).mean()


def minimise_entropy(case: Case, source: nn.Module) -> State:
    """γ, β ← Adam on H(ŷ), while μ and σ² are the batch's."""
    adam = partial(torch.optim.Adam, lr=LEARNING_RATE)
    network = Learner(source, case.predictor.runtime, "norms", adam, source_statistics=False)
    for batch in islice(cycle(batches(case)), STEPS):
        network.step(partial(mean_entropy, network, batch))
        case.predictor.advance(len(batch))
    # New γ and β change the statistics of every later layer.
    tuned = case.predictor.runtime.copy(source, network.state())
    return {**network.state(), **measure(case, tuned, image_weight=1)}


def tent(case: Case, options: AdaptationOptions) -> Adapted:
    check_method("tent", case.predictor.ensemble)
    return Adapted((Term(states=tuple(minimise_entropy(case, each) for each in case.predictor.ensemble.networks)),))
