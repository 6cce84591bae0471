"""A tiny study, of the shapes that the commands' tests compile too."""

import csv
from pathlib import Path

import numpy as np

import margpl as mp

GEOMETRY = mp.SpectGeometry.circular(8, 12, 1, 5.0, 60.0)
DISC = mp.Image(1.0 * (np.hypot(*(np.indices((12, 12)) - 5.5)) < 3), GEOMETRY.grid())
COUNTS = np.tile(100 * DISC.values.sum(axis=0), (8, 1))
KEYS = {"no_attenuation": True, "psf": (0, 0), "method": "osem", "subsets": 2}
OPTIONS = ("--no-attenuation", "--psf", "0,0", "--method", "osem", "--subsets", 2)
TOML = 'no_attenuation = true\npsf = [0, 0]\nmethod = "osem"\nsubsets = 2\n'


def run(**keys):
    return mp.run_study(mp.Study(**{"projections": "scan.hs"} | KEYS | keys))


def table(path):
    """With numbers as floats, and None for an empty cell."""
    words = ("region", "reference", "note")
    with Path(path).open(encoding="utf-8") as file:
        return [
            {name: (cell if name in words else float(cell)) if cell else None for name, cell in row.items()}
            for row in csv.DictReader(file)
        ]


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }
