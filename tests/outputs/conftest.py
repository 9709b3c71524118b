import pytest

from tests.outputs.cases import phantom_segmentations


@pytest.fixture(scope="package")
def phantom(tmp_path_factory):
    """A series for each phase, with two lesions."""
    (segmentation,) = phantom_segmentations(tmp_path_factory.mktemp("study"), distractors="none")
    return segmentation
