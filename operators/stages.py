"""The operators, in the order of the graph."""

from muviseg import pipeline
from operators.base import StageOperator


class SeriesSelectionOperator(StageOperator):
    stage, gives = pipeline.select, "selection"


class VolumeOperator(StageOperator):
    takes, stage, gives = "selection", pipeline.volume, "scans"


class AdaptationOperator(StageOperator):
    takes, stage, gives = "scans", pipeline.adapt, "adapted"


class InferenceOperator(StageOperator):
    takes, stage, gives = "adapted", pipeline.segment, "segmentations"


class SegWriterOperator(StageOperator):
    takes, stage = "segmentations", pipeline.write
