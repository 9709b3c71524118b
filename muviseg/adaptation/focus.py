"""How the default spends its passes: one quick look at the breast, and all others on what that finds."""

import math
from dataclasses import dataclass, field, fields
from functools import cached_property

from torch import Tensor

from muviseg.adaptation.case import Case
from muviseg.adaptation.fourth_view import FourthView
from muviseg.adaptation.pieces import Pieces
from muviseg.adaptation.suspects import settle
from muviseg.inference.predictor import foreground, not_air
from muviseg.inference.sample import Sample
from muviseg.inference.views import VIEWS

SUSPECT = -3.0  # log-odds that deserve a closer look
CLOSE = 2  # how far inside a window a finding lies for that look, in sixteenths of its side
SOURCE_PASSES, VIEW_PASSES = 4, 2  # that outline a finding, in the main view and in each other, the subtraction's too


@dataclass(frozen=True)
class Focused(Case):
    """A case seen only inside its breast region. `exact` looks everywhere, with every fold and mirroring."""

    fourth: FourthView | None = field(default=None, kw_only=True)

    @classmethod
    def of(cls, case: Case, fourth: FourthView | None = None) -> "Focused":
        return cls(*(getattr(case, each.name) for each in fields(Case)), fourth=fourth)

    @cached_property
    def scout(self) -> Tensor:
        return self.source

    @cached_property
    def views(self) -> tuple[Tensor, ...]:
        samples = (Sample(self.predictor, self.image, [view]) for view in VIEWS[1:])
        return (self.source, *(self.look(sample, self._share_of(VIEW_PASSES)) for sample in samples))

    @cached_property
    def source(self) -> Tensor:
        return self.confined(self.unconfined)

    @cached_property
    def unconfined(self) -> Tensor:
        """The source model's logits, with what its windows show beyond the region."""
        self._sample.cover(self.findings, CLOSE, self._share_of(SOURCE_PASSES))
        return self._sample.logits()

    def look(self, sample: Sample, passes: int = 1) -> Tensor:
        """At the findings; elsewhere the source model's logits stand."""
        sample.cover(self._within(self.findings), CLOSE, passes)
        return self.confined(sample.logits(self.source))

    @cached_property
    def findings(self) -> Tensor:
        """What the source model marks in the region, and all that it runs into. Adaptation adds no other lesion."""
        region = not_air(self.image) if self.inside is None else self.inside
        if self.predictor.exact:
            return region
        self._sample.sweep(region)
        suspected = self._within(self._suspected(self.lesions(self._sample.logits())))
        ruled_out = settle(self, self._sample, self.fourth, suspected)
        logits = self._sample.logits()
        return Pieces(self._suspected(logits)).touching(self._within((foreground(logits) > 0) & ~ruled_out))

    @cached_property
    def _sample(self) -> Sample:
        return Sample(self.predictor, self.image)

    def _share_of(self, passes: int) -> int:
        """The more say the subtraction has, the less the post-contrast volume's noise matters."""
        return math.ceil(passes * (1 - self.fourth.weight)) if self.fourth else passes

    def _suspected(self, logits: Tensor) -> Tensor:
        """Where a label is not far off, once the enhancement has been counted against it."""
        odds = foreground(logits)
        if self.fourth and not self.anatomy_labels:
            odds += self.fourth.enhancement.evidence
        return odds > SUSPECT

    def _within(self, mask: Tensor) -> Tensor:
        return mask if self.inside is None else mask & self.inside
