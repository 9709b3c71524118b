"""Taking out of a method's labels what must not count, on the scan's own grid. Each function changes `labels`."""

from collections.abc import Sequence

import numpy as np
from highdicom import Volume
from scipy import ndimage

from muviseg.anatomy.breast_region import BreastRegion
from muviseg.anatomy.regions import Region, labelled_pieces
from muviseg.findings.findings import GAP_MM

ON_THE_WALL_MM = 2.5  # the median depth in the breast region of a 5 mm lesion that rests on the wall
SURROUNDINGS_MM = (1.5, 6.0)  # from a finding
STANDS_OUT = 2.0  # times the enhancement of its surroundings, both at their upper quartile


def take_outside(
    labels: Volume, lesion_values: Sequence[int], region: BreastRegion, source: Volume | None = None
) -> list[Region]:
    """Removes and returns the findings that don't belong to a breast."""
    findings = labelled_pieces(labels, lesion_values)
    outside = [piece for finding in findings for piece in finding.part(region.beyond(finding, source))]
    for piece in outside:
        labels.array[piece.box][piece.mask] = 0
    return outside


def take_wall(
    labels: Volume, lesion_values: Sequence[int], region: BreastRegion, pre: Volume, post: Volume
) -> list[Region]:
    """Removes and returns the findings that lie in or on the chest wall, and enhance little more than it does."""
    wall = []
    for finding in labelled_pieces(labels, lesion_values):
        if np.median(region.depth_in(finding.box)[finding.mask]) >= ON_THE_WALL_MM:
            continue
        near, far = (finding.grown(mm, labels) for mm in SURROUNDINGS_MM)
        gained = ndimage.gaussian_filter(post.array[far.box] - pre.array[far.box], 1 / np.array(labels.spacing))
        own, around = gained[finding.within(far.box)], gained[far.mask & ~near.within(far.box)]
        if len(around) and np.percentile(own, 75) < STANDS_OUT * np.percentile(around, 75):
            labels.array[finding.box][finding.mask] = 0
            wall.append(finding)
    return wall


def hold_to_source(labels: Volume, source: Volume, lesion_values: Sequence[int], focus_mm3: float) -> list[Region]:
    """Undoes each finding that adaptation added or grew from a focus, and returns those that it dismissed."""
    least = focus_mm3 / labels.voxel_volume
    lesions = [piece for piece in labelled_pieces(source, lesion_values) if piece.voxels >= least]
    of_lesions, kept = np.zeros(labels.spatial_shape, bool), np.zeros(labels.spatial_shape, bool)
    for lesion in lesions:
        of_lesions[lesion.box] |= lesion.mask
    for piece in labelled_pieces(labels, lesion_values):
        if of_lesions[piece.box][piece.mask].any():
            near = piece.grown(GAP_MM, labels)
            kept[near.box] |= near.mask
        else:
            labels.array[piece.box][piece.mask] = piece.values(source)
    return [
        piece for lesion in lesions for piece in lesion.part(lesion.mask & ~kept[lesion.box]) if piece.voxels >= least
    ]
