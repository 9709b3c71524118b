"""Other people's programs, reading what we wrote."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import SimpleITK as sitk

DCMQI = Path(sys.executable).parent


def _run(*command):
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)


def dciodvfy_errors(path):
    lines = _run("dciodvfy", path).stderr.splitlines()
    assert {"Segmentation", "EnhancedSR", "SCImage"} & set(lines), lines
    return [line for line in lines if line.startswith("Error")]


def dcmtk_text(path):
    dump = _run("dsrdump", "+Pl", path)
    assert dump.returncode == 0, dump.stderr
    assert not [line for line in dump.stderr.splitlines() if line.startswith("E:")], dump.stderr
    return dump.stdout


def dcmqi_points(path, scratch):
    """The patient coordinates of each segment's voxels, by segment number."""
    scratch.mkdir()
    done = _run(DCMQI / "segimage2itkimage", "--inputDICOM", path, "--outputDirectory", scratch, "--mergeSegments")
    assert done.returncode == 0, done.stdout + done.stderr
    (file,) = scratch.glob("*.nrrd")
    image = sitk.ReadImage(file)
    numbers = sitk.GetArrayViewFromImage(image)
    indices = np.argwhere(numbers)
    points = (indices[:, ::-1] * image.GetSpacing()) @ np.reshape(image.GetDirection(), (3, 3)).T + image.GetOrigin()
    return {int(number): points[numbers[*indices.T] == number] for number in np.unique(numbers[*indices.T])}


def dcmqi_groups(path, scratch):
    done = _run(DCMQI / "tid1500reader", "--inputDICOM", path, "--outputMetadata", scratch / "sr.json")
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads((scratch / "sr.json").read_text())["Measurements"]
