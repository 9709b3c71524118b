"""A loaded model at work on scans: where volumes with geometry become tensors, and tensors volumes again."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from highdicom import Volume, VolumeGeometry
from torch import Tensor

from muviseg import __version__, storage
from muviseg.adaptation import guard, quality
from muviseg.adaptation.batch_statistics import check_method
from muviseg.adaptation.case import Adapted, Case, Signals
from muviseg.adaptation.methods import METHODS
from muviseg.anatomy import body_parts
from muviseg.anatomy.breast_region import BreastRegion
from muviseg.anatomy.breasts import Breast
from muviseg.anatomy.grids import pooled
from muviseg.anatomy.regions import Region, crop, whole
from muviseg.anatomy.subject import Subject, examine
from muviseg.findings.options import FindingOptions
from muviseg.findings.outline import trim_to_enhancement
from muviseg.findings.setting_aside import hold_to_source, take_outside, take_wall
from muviseg.inference.device import describe, fast_dtype, pick_device
from muviseg.inference.predictor import Predictor
from muviseg.inference.preprocessing import Restoration
from muviseg.inference.runtime import Runtime
from muviseg.model.card import Card
from muviseg.model.inputs import channels_of, post_channel
from muviseg.model.loaded import Model
from muviseg.segmentation import Provenance, Quality, Segmentation
from muviseg.settings import Settings
from muviseg.studies.scan import Scan


@dataclass(frozen=True)
class Part:
    """One breast, or the whole scan, as the network sees it."""

    breast: Breast
    geometry: VolumeGeometry  # of the part in the model's orientation
    restoration: Restoration
    case: Case
    adapted: Adapted
    assessment: quality.Assessment


@dataclass(frozen=True)
class AdaptedScan:
    subject: Subject
    parts: tuple[Part, ...]

    def merged(self, values: Sequence[Tensor]) -> Volume:
        """One volume on the scan's grid, from the restored values of each part."""
        image = self.subject.scan.image
        merged = image.with_array(np.zeros(image.shape, values[0].numpy().dtype))
        for part, each in zip(self.parts, values, strict=True):
            turned_back = part.geometry.with_array(each.numpy()).match_geometry(crop(merged, part.breast.region))
            merged.array[part.breast.region] = turned_back.array
        return merged


def examine_breasts(scan: Scan, card: Card, options: FindingOptions) -> Subject:
    """DICOM is taken for a breast study, but a volume file only if the model's card speaks of breasts."""
    if not (options.breast_region and (scan.is_dicom or card.breasts)):
        return examine(scan)
    parts = body_parts.probabilities(scan.image) if scan.file.is_oriented else None
    region = BreastRegion.from_parts(scan.image.spatial_shape, *parts) if parts else None
    return examine(scan, region, region_is_missing=region is None)


class Engine:
    """Holds nothing of any patient, so one engine can serve many."""

    def __init__(self, model: Model, settings: Settings) -> None:
        check_method(settings.method, model.ensemble)
        self.model, self.settings = model, settings
        device = pick_device(settings.device)
        dtype = fast_dtype(device) if settings.precision == "auto" and model.ensemble.is_trainable else torch.float32
        self.device_name = describe(device)
        self.predictor = Predictor(model.ensemble, Runtime(device, dtype, settings.compile), settings.exact)

    def run(self, scan: Scan) -> Segmentation:
        return self.segment([self.adapt(self.examine(scan))])[0]

    def examine(self, scan: Scan) -> Subject:
        subject = examine_breasts(scan, self.model.card, self.settings.findings)
        return replace(subject, channels=channels_of(subject, self.model.card))

    def adapt(self, subject: Subject, advance: Callable[[int], None] = lambda passes: None) -> AdaptedScan:
        breasts = subject.breasts if self.model.card.breasts == "one" else (Breast(None, whole(subject.scan.image)),)
        predictor = self.predictor.reporting(advance)
        return AdaptedScan(subject, tuple(self._adapt_part(subject, breast, predictor) for breast in breasts))

    def _adapt_part(self, subject: Subject, breast: Breast, predictor: Predictor) -> Part:
        model, device = self.model, predictor.runtime.device
        unturned = crop(subject.scan.image, breast.region)
        volume = model.card.orient(unturned)
        channels = [model.card.orient(crop(each, breast.region)) for each in subject.channels] or [volume]
        voxels = torch.from_numpy(np.stack([channel.array for channel in channels])).to(device)
        prepared, restoration = model.preprocessing.prepare(voxels, volume.spacing, subject.scan.stated_affine(volume))

        def beside_prepared(values: np.ndarray) -> Tensor:
            turned = model.card.orient(unturned.with_array(values)).array.transpose(restoration.transpose)
            return torch.from_numpy(pooled(turned[restoration.crop], prepared.shape[1:], restoration.extent)).to(device)

        run = (subject.pre.volume, subject.scan.image, subject.last.volume)
        phases = [volume.array[breast.region] for volume in run if volume]
        case = Case(
            prepared,
            predictor,
            acquired_spacing=[volume.spacing[axis] for axis in restoration.transpose],
            anatomy_labels=tuple(
                n for n, value in enumerate(model.class_values) if value and value not in model.lesion_values
            ),
            inside=beside_prepared(subject.region.depth_in(breast.region)) > 0 if subject.region else None,
            signals=Signals(*map(beside_prepared, phases)) if subject.pre.volume else None,
            post_channel=post_channel(subject.scan, model.card),
        )
        adapted = METHODS[self.settings.method](case, self.settings.adaptation)
        return Part(breast, volume.get_geometry(), restoration, case, adapted, quality.assess(case, adapted))

    def segment(self, study: Sequence[AdaptedScan]) -> tuple[Segmentation, ...]:
        """The scans of a study go together, since one breast may be empty without a lesion having been missed."""
        flags = iter(quality.to_review([part.assessment for scan in study for part in scan.parts]))
        return tuple(self._segment(scan, [next(flags) for _ in scan.parts]) for scan in study)

    def _segment(self, scan: AdaptedScan, flags: Sequence[bool]) -> Segmentation:
        parts = scan.parts
        logits, fallbacks = zip(*(guard.safe_logits(part.case, part.adapted) for part in parts), strict=True)
        labels = self._labels(scan, logits)
        marked = Region.of(labels.array > 0) if self.settings.outputs.probabilities else None
        outside, dismissed = self._set_aside(labels, scan)

        probability = None
        if self.settings.outputs.probabilities:
            restored = [part.restoration.foreground_probability(each) for part, each in zip(parts, logits, strict=True)]
            probability = scan.merged(restored)
            if marked:
                probability.array[marked.box][marked.mask & (labels.array[marked.box] == 0)] = 0
        doubts = [part.restoration.mask(mask) for part in parts if (mask := part.assessment.uncertain) is not None]
        qualities = tuple(
            Quality(part.breast.side or "whole", part.assessment.score, flag, fallback, part.adapted.skipped)
            for part, flag, fallback in zip(parts, flags, fallbacks, strict=True)
        )
        uncertain = Region.of(scan.merged(doubts).array > 0) if doubts else None
        return Segmentation(scan.subject, labels, probability, qualities, uncertain, outside, dismissed)

    def _labels(self, scan: AdaptedScan, logits: Sequence[Tensor]) -> Volume:
        pairs = zip(scan.parts, logits, strict=True)
        return scan.merged([part.restoration.labels(each, self.model.class_values) for part, each in pairs])

    def _set_aside(self, labels: Volume, scan: AdaptedScan) -> tuple[list[Region], list[Region]]:
        """Takes out of `labels` what lies outside the breasts, and holds the rest to the unadapted result."""
        subject, lesion_values = scan.subject, self.model.lesion_values
        bounds = [part.adapted.bounds for part in scan.parts if part.adapted.bounds]
        source = self._labels(scan, [each.source for each in bounds]) if bounds else None
        outside = take_outside(labels, lesion_values, subject.region, source) if subject.region else []
        if source is None:
            return outside, []
        if bounds[0].enhancing is not None and subject.pre.volume:
            if subject.region:
                outside += take_wall(labels, lesion_values, subject.region, subject.pre.volume, subject.scan.image)
            trim_to_enhancement(labels, lesion_values, subject)
        for piece in outside:
            source.array[piece.box][piece.mask] = 0
        return outside, hold_to_source(labels, source, lesion_values, self.settings.findings.focus_mm3)

    @property
    def recipe(self) -> str:
        """A digest of all that can change a result, but for the study and the hardware."""
        return storage.key(__version__, self.model.sha256, self.settings.that_change_a_result(self.model.card))

    def provenance(self, seconds: Mapping[str, float]) -> Provenance:
        model, precision = self.model, str(self.predictor.runtime.dtype).removeprefix("torch.")
        settings = self.settings.that_change_a_result(model.card) | {"precision": precision, "folds": list(model.folds)}
        return Provenance(
            model_name=model.name,
            model_sha256=model.sha256,
            demonstration=model.card.demonstration,
            labels=model.labels,
            method=self.settings.method,
            device=self.device_name,
            settings=settings,
            seconds=seconds,
        )
