"""What the two STIR peers share: its images, and timing a matrix once that is cached."""

import json
import os
import re
import sys
import time
from pathlib import Path

import numpy as np

os.environ.setdefault("STIR_CONFIG_DIR", str(next(Path(sys.prefix).glob("share/STIR-*/config"))))
import stir

stir.Verbosity.set(0)
stir.set_num_threads(os.cpu_count())  # By default it leaves some cores idle.


def image_like(data, values, spacing):
    """STIR's image of `values` [x, y, z]. It puts the axis at voxel n // 2."""
    first = [-(size // 2) for size in values.shape[:2]]
    last = [start + size - 1 for start, size in zip(first, values.shape, strict=False)]
    indices = stir.IndexRange3D(
        stir.Int3BasicCoordinate((0, first[1], first[0])),
        stir.Int3BasicCoordinate((values.shape[2] - 1, last[1], last[0])),
    )
    origin, size = (stir.FloatCartesianCoordinate3D(*map(float, each)) for each in ((0, 0, 0), spacing[::-1]))
    image = stir.FloatVoxelsOnCartesianGrid(data.get_exam_info(), indices, origin, size)
    image.fill(np.ascontiguousarray(values.T, "f4"))
    return image


def time_pairs(pair, data, image, repeats):
    """Fill `data` with the projections, and print the times. The first run, which caches, is set-up."""
    began = time.perf_counter()
    pair.set_up(data.get_proj_data_info(), image)
    back, ends = image.get_empty_copy(), []
    for _ in range(repeats + 1):
        pair.get_forward_projector().forward_project(data, image)
        pair.get_back_projector().back_project(back, data)
        ends.append(time.perf_counter())
    settings = next(Path(sys.prefix).glob("include/STIR-*/stir/config.h")).read_text()
    version = re.search(r'define STIR_VERSION_STRING "(.*)"', settings)[1]
    print(json.dumps({"setup_s": ends[0] - began, "pair_s": np.diff(ends).min(), "version": version}))
