"""What the default's shortcuts cost against `--exact`: `python -m benchmarks.shortcuts [TABLE ...]`."""

import argparse
import itertools
import sys
from dataclasses import replace

import numpy as np
from highdicom import VolumeGeometry
from scipy import ndimage
from scipy.stats import sem

import muviseg
from benchmarks import cohorts, hospitals
from benchmarks.breasts import dice
from muviseg.engine import Engine
from muviseg.phantoms.fields import Curve, vector
from muviseg.phantoms.lesions import PhantomLesion
from muviseg.phantoms.patient import Patient
from muviseg.phantoms.scanner import PLANES, Scanner, acquire
from muviseg.settings import Settings
from muviseg.studies import nifti
from muviseg.studies.scan import Choice, Scan

SEEDS, LONE_SEEDS = range(7300, 7340), range(7200, 7230)  # no constant was chosen on these
SMALLEST_MM3 = np.pi / 6 * 5**3
FOUND = 0.1  # a lesion is found if more than this share of it is marked


def scattered(seed):
    """Six lesions of 5 to 16 mm. One lies against the ribs, where the breast region ends, and two enhance slowly."""
    rng, anatomy = np.random.default_rng(seed), Patient(seed, lesions=0)
    centre = np.array([anatomy.body.breast_x, -anatomy.body.breast_radii[1] / 2 + 25, 0])
    corners = rng.permutation(list(itertools.product((-20, 20), repeat=3)))[:5]
    places = [on_the_ribs(anatomy.body), *(centre + corners * rng.uniform(0.6, 1.2, (5, 3)))]
    lesions = []
    for number, place in enumerate(places):
        curve = Curve(anatomy.parenchyma.at(100) + rng.uniform(1, 2.5), 150 if number in (1, 2) else 30, 0)
        lesions.append(PhantomLesion(tuple(place), rng.uniform(5, 16), curve, seed=seed + number))
    direction = np.array(PLANES["axial"], dtype=float).T
    grid = VolumeGeometry.from_components(
        [96] * 3, spacing=[1.5] * 3, center_position=centre, direction=direction, coordinate_system="PATIENT"
    )
    return acquire(Patient(seed, lesions), grid, [0, 90, 420], Scanner.draw(seed))


def on_the_ribs(body):
    line = np.linspace([body.breast_x, -20, 0], [body.breast_x, 100, 0], 121)
    return line[int((body.depths(vector(line)).ribs + 4).abs().argmin())]


def show(name, cases):
    """`cases` are (model, scan, true mask)."""
    scores, counts = [], np.zeros(3, int)
    for model, scan, truth in cases:
        masks = [Engine(model, Settings(exact=exact)).run(scan).labels.array > 0 for exact in (True, False)]
        scores.append([dice(mask, truth) for mask in masks])
        pieces, _ = ndimage.label(truth, np.ones((3, 3, 3)))
        sizes = np.bincount(pieces.ravel())[1:]
        large = sizes * scan.image.voxel_volume >= SMALLEST_MM3
        covered = [np.bincount(pieces[mask], minlength=len(sizes) + 1)[1:] for mask in masks]
        by_slow, by_fast = (large & (voxels > FOUND * sizes) for voxels in covered)
        counts += np.sum([by_slow & by_fast, by_slow & ~by_fast, by_fast & ~by_slow], axis=1)
        print(np.round(scores[-1], 3), *(each[large] for each in (sizes, *covered)), file=sys.stderr, flush=True)
    slow, fast = np.transpose(scores)
    found = " | ".join(map(str, counts))
    difference = f"{(fast - slow).mean():+.4f} ± {sem(fast - slow):.4f}"
    print(f"| {name} | {len(slow)} | {slow.mean():.3f} | {fast.mean():.3f} | {difference} | {found} |", flush=True)


def with_starter(exams):
    starter = muviseg.load_model("starter")
    return ((starter, hospitals.scan_of(exam), exam.truth.array > 0) for exam in exams)


def small_lesions():
    show("Small lesions", with_starter(map(scattered, SEEDS)))


def lone_volumes():
    cases = with_starter(map(scattered, LONE_SEEDS))
    show("No pre-contrast", ((model, replace(scan, earlier=(), later=()), truth) for model, scan, truth in cases))


def other_hospitals():
    show("Other hospitals", with_starter(map(hospitals.elsewhere, hospitals.REPORTED_SEEDS[8:16])))


def glioma():
    pairs = ((model, case) for model, cases in cohorts.glioma(every=12) for case in cases)
    read = ((model, nifti.read(*case.images).astype(np.float32), nifti.read(case.labels)) for model, case in pairs)
    show("Glioma", ((model, Scan(image, Choice("a file")), truth.array > 0) for model, image, truth in read))


def main():
    tables = {table.__name__: table for table in (small_lesions, lone_volumes, other_hospitals, glioma)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables), help=", ".join(tables))
    print("| Cases | Count | Dice, exact | Dice, default | Difference | Lesions: both | Only exact | Only default |")
    print("|---" * 8 + "|")
    for name in parser.parse_args().tables:
        tables[name]()


if __name__ == "__main__":
    main()
