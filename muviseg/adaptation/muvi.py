"""The default method, `muvi`: calibrate to the patient by the agreement of the views, then co-train on the result.

docs/method.md says how it differs from the paper, and docs/accuracy.md what each part is worth.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from muviseg.adaptation import guard, paper
from muviseg.adaptation.agreement import SURE, dice, labels_of, overlap
from muviseg.adaptation.calibration import calibrated
from muviseg.adaptation.case import Adapted, Bounds, Case, Term
from muviseg.adaptation.enhancement import Enhancement
from muviseg.adaptation.focus import VIEW_PASSES, Focused
from muviseg.adaptation.fourth_view import FIRM, FourthView
from muviseg.adaptation.learner import SignStep, norm_parameters
from muviseg.adaptation.options import AdaptationOptions
from muviseg.adaptation.pieces import Pieces
from muviseg.inference.ensemble import Ensemble
from muviseg.inference.predictor import Predictor, foreground
from muviseg.inference.runtime import State
from muviseg.inference.sample import Sample
from muviseg.inference.windows import Windows

OTHER_VIEW_WEIGHT = 0.25  # of a permuted view that agrees fully, beside the main view's 1
STEP = 9e-3  # of each norm parameter
ADAPTED_WEIGHT = 0.4  # the rest of the result stays anchored to the calibrated source prediction
LEAST_OVERLAP = 0.3  # below it the views mislead, as they do for anatomy that has a fixed orientation
SETTLED = 0.85  # with the fourth view, views that overlap more have nothing to teach each other


def muvi(case: Case, options: AdaptationOptions) -> Adapted:
    fourth = FourthView(case, Enhancement(case.signals, case.inside)) if options.fourth_view and case.signals else None
    case = Focused.of(case, fourth)
    adapted = from_four_views(case, fourth, options) if fourth else from_three_views(case, options)
    return replace(adapted, skipped=_why_not_co_trained(case.predictor.ensemble)) if options.co_training else adapted


def from_four_views(case: Focused, fourth: FourthView, options: AdaptationOptions) -> Adapted:
    post = fused(*case.views)
    opinion = case.look(fourth.sample, VIEW_PASSES) if fourth.weight else case.source
    looks = [fourth.joined(logits, opinion) for logits in case.views]
    views = (*looks, opinion) if fourth.weight and case.findings.any() else tuple(looks)
    seen = _seen(case, [fourth.measured(case.source), *views])
    joined = fourth.joined(post, opinion)
    # Only the main view has had enough passes to be sure; a single one of another view often is sure of mere gland.
    confident = case.confident & (foreground(case.lesions(case.source)) > SURE)
    bounds = Bounds(case.source, seen, confident, fourth.enhancement.clear, case.unconfined)
    # A subtraction looks much the same on any scanner, so it has no level to correct.
    anchor = calibrated(joined, (), fourth.subtraction, case.predictor.ensemble.cube[0], options)
    anchor = guard.bounded(case, bounds, fourth.with_cores(firm_only(case, anchor, joined), post))
    term = Term(logits=anchor)
    has_to_learn = LEAST_OVERLAP <= overlap(looks) <= (1 if case.predictor.exact else SETTLED)
    if has_to_learn and (states := co_trained(case, anchor, options, fourth)):
        # The adapted network stands in for part of `post` alone, so the fourth view keeps its say.
        change = _adapted_look(case, states) - post
        term = Term(states=states, logits=anchor.add(change, alpha=ADAPTED_WEIGHT * (1 - fourth.weight)))
    return Adapted((term,), views=views, pseudo_label=anchor, bounds=bounds)


def from_three_views(case: Focused, options: AdaptationOptions) -> Adapted:
    if not case.confident.any() or overlap(case.views) < LEAST_OVERLAP:
        reason = "the views disagree too much" if case.confident.any() else paper.NOTHING_FOUND
        bounds = Bounds(case.source, case.marked(case.source), case.confident, beyond=case.unconfined)
        return Adapted((Term(logits=case.source),), views=case.views, fallback=reason, bounds=bounds)

    bounds = Bounds(case.source, _seen(case, case.views), case.confident, beyond=case.unconfined)
    anchor = calibrated(fused(*case.views), case.views, case.brightness, case.predictor.ensemble.cube[0], options)
    term = Term(logits=(anchor := guard.bounded(case, bounds, anchor)))
    if states := co_trained(case, anchor, options):
        term = Term(states=states, logits=anchor.lerp(_adapted_look(case, states), ADAPTED_WEIGHT))
    return Adapted((term,), views=case.views, bounds=bounds)


def fused(main: Tensor, *permuted: Tensor) -> Tensor:
    """The model was trained in the main view, so the others count only as far as they agree with it."""
    plain = labels_of(main)
    weights = [1, *(OTHER_VIEW_WEIGHT * dice(plain, labels_of(view)) for view in permuted)]
    total = torch.zeros_like(main)
    for logits, weight in zip([main, *permuted], weights, strict=True):
        total.add_(logits, alpha=weight / sum(weights))
    return total


def firm_only(case: Case, logits: Tensor, uncalibrated: Tensor) -> Tensor:
    """Calibration learns from the patient's own findings, so it would make a lesion of the faintest, were that all."""
    marked = case.marked(logits)
    faint = marked & ~Pieces(marked).touching(foreground(case.lesions(uncalibrated)) > FIRM)
    logits = logits.clone()
    logits[case.lesion_labels] = torch.where(faint, logits[0] - FIRM, logits[case.lesion_labels])
    return logits


def co_trained(
    case: Case, anchor: Tensor, options: AdaptationOptions, fourth: FourthView | None = None
) -> tuple[State, ...] | None:
    """The norm layers after one step, on the window that holds most of the lesions."""
    lesions = case.marked(anchor)
    if not (options.co_training and lesions.any()) or _why_not_co_trained(case.predictor.ensemble):
        return None
    label = labels_of(anchor) if case.inside is None else labels_of(anchor).masked_fill(~case.inside, paper.UNKNOWN)
    cubes = Windows(case.shape, case.predictor.ensemble.cube)
    lesions, *volumes = map(
        cubes.padded, [lesions, case.image, label, *([fourth.subtraction[None]] if fourth and fourth.weight else [])]
    )
    depth, height, width = max(map(cubes.box, cubes.all()), key=lambda box: int(lesions[box].count_nonzero()))
    patches = [[volume[..., depth, height, width] for volume in volumes]]
    return paper.co_train(_learning(case), patches, "norms", partial(SignStep, size=STEP), options)


def _learning(case: Case) -> Predictor:
    """A step costs as much as a dozen passes, so one fold learns for all."""
    return case.predictor if case.predictor.exact else case.predictor.first_fold()


def _adapted_look(case: Focused, states: Sequence[State]) -> Tensor:
    """One pass strays further than learning moves it, so only its change from the same pass before is kept."""
    learning = _learning(case)
    after = case.look(Sample(learning.with_states(states), case.image))
    return after if learning.exact else after.sub_(case.look(Sample(learning, case.image))).add_(case.source)


def _why_not_co_trained(ensemble: Ensemble) -> str | None:
    if not ensemble.is_trainable:
        return "co-training, since a TorchScript model cannot be trained"
    return None if norm_parameters(ensemble.networks[0]) else "co-training, since the norm layers have no parameters"


def _seen(case: Case, looks: Sequence[Tensor]) -> Tensor:
    return torch.stack([case.marked(logits) for logits in looks]).any(dim=0)
