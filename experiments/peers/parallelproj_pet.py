"""Time libparallelproj's Joseph projector on the job in a folder. `pet_speed` runs this in STIR's Python."""

import ctypes
import json
import sys
import time
from pathlib import Path

import numpy as np

folder = Path(sys.argv[1])
job = dict(np.load(folder / "job.npz"))
file = Path(sys.prefix, "lib", "libparallelproj_c.so").resolve()
library = ctypes.CDLL(file)

began = time.perf_counter()
# Planes and slices are innermost, so that successive lines read the same memory.
angle, offset = job["angles"][:, None, None], job["offsets"][:, None]
half_chord = np.sqrt(job["radius"] ** 2 - offset**2)
ends = np.empty((2, len(angle), len(offset), job["heights"].shape[1], 3), np.float32)
for end, depth, heights in zip(ends, (-half_chord, half_chord), job["heights"], strict=True):
    end[..., 0] = offset * np.cos(angle) - depth * np.sin(angle)
    end[..., 1] = offset * np.sin(angle) + depth * np.cos(angle)
    end[..., 2] = heights
activity, origin, spacing = (
    np.ascontiguousarray(job[name], "f4") for name in ("activity", "origin", "spacing")
)
shape, sums = np.array(activity.shape, np.int32), np.zeros(ends.shape[1:-1], np.float32)
setup, seconds = time.perf_counter() - began, []


def call(function, image):
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in (*ends, image, origin, spacing, sums, shape)]
    function(*pointers[:-1], ctypes.c_longlong(sums.size), pointers[-1])


for _ in range(int(job["repeats"])):
    began = time.perf_counter()
    call(library.joseph3d_fwd, activity)
    call(library.joseph3d_back, np.zeros_like(activity))
    seconds.append(time.perf_counter() - began)
np.save(folder / "peer.npy", sums / spacing[0])
print(json.dumps({"setup_s": setup, "pair_s": min(seconds), "version": file.name.partition(".so.")[2]}))
