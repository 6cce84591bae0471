"""Time STIR's ray tracing, with its cache and all its symmetries, on the job in a folder."""

import sys
from pathlib import Path

import numpy as np
from stir_timing import image_like, stir, time_pairs

folder = Path(sys.argv[1])
job = dict(np.load(folder / "job.npz"))
like = stir.ProjData.read_from_file(str(folder / "like.hs"))
data = stir.ProjDataInMemory(like.get_exam_info(), like.get_proj_data_info())

matrix = stir.ProjMatrixByBinUsingRayTracing()
matrix.enable_cache(True)
matrix.set_num_tangential_LORs(1)
pair = stir.ProjectorByBinPairUsingProjMatrixByBin(matrix)
time_pairs(pair, data, image_like(data, job["activity"], job["spacing"]), int(job["repeats"]))

numbers = range(data.get_min_segment_num(), data.get_max_segment_num() + 1)
segments = [data.get_segment_by_view(number).as_array() for number in numbers]
np.save(folder / "peer.npy", np.concatenate(segments, axis=1).transpose(0, 2, 1))
