"""Time STIR's SPECTUB projector, with its matrix cached and masked, on the job in a folder."""

import sys
from pathlib import Path

import numpy as np
from stir_timing import image_like, stir, time_pairs

folder = Path(sys.argv[1])
job = dict(np.load(folder / "job.npz"))
voxel, (slope, sigma0_mm) = float(job["voxel_mm"]), job["psf"].tolist()
degrees, (bins, _, rows) = np.degrees(job["angles"]), job["activity"].shape

np.zeros((len(degrees), rows, bins), "<f4").tofile(folder / "like.s")
(folder / "like.hs").write_text(f"""!INTERFILE :=
!imaging modality := NM
name of data file := like.s
!version of keys := 3.3
!type of data := Tomographic
imagedata byte order := LITTLEENDIAN
!SPECT STUDY (General) :=
!number format := float
!number of bytes per pixel := 4
!number of projections := {len(degrees)}
!extent of rotation := {(degrees[1] - degrees[0]) * len(degrees)}
process status := acquired
!SPECT STUDY (acquired data) :=
!direction of rotation := CCW
start angle := {degrees[0] + 180}
orbit := Circular
Radius := {np.unique(job["radii"]).item()}
!matrix size [1] := {bins}
!scaling factor (mm/pixel) [1] := {voxel}
!matrix size [2] := {rows}
!scaling factor (mm/pixel) [2] := {voxel}
!END OF INTERFILE :=
""")
like = stir.ProjData.read_from_file(str(folder / "like.hs"))
data = stir.ProjDataInMemory(like.get_exam_info(), like.get_proj_data_info())

# STIR reads the attenuation map mirrored in x.
image_like(data, job["mu"][::-1], [voxel] * 3).write_to_file(str(folder / "mu.hv"))
# In Python, only a reconstruction's parameter file reaches the mask and the PSF's cut.
(folder / "matrix.par").write_text(f"""OSMAPOSLParameters :=
objective function type := PoissonLogLikelihoodWithLinearModelForMeanAndProjData
PoissonLogLikelihoodWithLinearModelForMeanAndProjData Parameters :=
input file := {folder / "like.hs"}
projector pair type := Matrix
Projector Pair Using Matrix Parameters :=
Matrix type := SPECT UB
Projection Matrix By Bin SPECT UB Parameters :=
maximum number of sigmas := 3
psf type := 3D
collimator slope := {slope}
collimator sigma 0(cm) := {sigma0_mm / 10}
attenuation type := Simple
attenuation map := {folder / "mu.hv"}
mask type := Attenuation Map
keep all views in cache := 1
End Projection Matrix By Bin SPECT UB Parameters :=
End Projector Pair Using Matrix Parameters :=
End PoissonLogLikelihoodWithLinearModelForMeanAndProjData Parameters :=
output filename prefix := unused
End :=
""")
reconstruction = stir.OSMAPOSLReconstruction3DFloat(str(folder / "matrix.par"))
as_sinograms = stir.ToPoissonLogLikelihoodWithLinearModelForMeanAndProjData3DFloat
pair = as_sinograms(reconstruction.get_objective_function()).get_projector_pair()
time_pairs(pair, data, image_like(data, job["activity"], [voxel] * 3), int(job["repeats"]))
np.save(folder / "peer.npy", data.get_segment_by_view(0).as_array().transpose(0, 2, 1))
