"""A job that is too large is refused in a line, under a cap on memory and time."""

import gzip
from pathlib import Path

import nibabel
import numpy as np
import psutil
import pytest

import margpl as mp

resource = pytest.importorskip("resource")


@pytest.mark.skipif(not psutil.LINUX, reason="the cap is Linux's")
def test_a_job_too_large_is_refused_before_it_takes_the_memory(margpl, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mp.write_projections("scan.hs", mp.Scan(np.ones((8, 12)), mp.SpectGeometry.circular(8, 12, 1, 5.0, 60.0)))
    Path("cube.toml").write_text("[scanner]\ndimensions = 3\nsize = 512")
    Path("many.toml").write_text("realisations = 1_000_000_000_000")
    Path("fine.hs").write_text(Path("scan.hs").read_text().replace(":= 5.0", ":= 0.04"))
    mp.write_image("body.nii", mp.Image(np.full((12, 12), 0.15), mp.Grid.centred((12, 12), 20.0)))
    Path("huge.hv").write_text(
        "name of data file := scan.s\n"
        + "".join(
            f"matrix size [{axis}] := 1000\nscaling factor (mm/pixel) [{axis}] := 1\n" for axis in (1, 2, 3)
        ),
    )
    mp.write_image("metres.nii", mp.Image(np.full((12, 12, 12), 0.15), mp.Grid.centred((12, 12, 12), 0.004)))
    header = nibabel.load("body.nii").header
    header.set_data_shape((1024, 1024, 700))
    Path("bomb.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(4)))
    jobs = [
        (("reconstruct", "scan.hs", "--mu", "metres.nii", "--psf", "0,0"), "metres and millimetres"),
        (("boundary", "bomb.nii.gz", "--seed", "0,0,0"), "too short for 1024 × 1024 × 700"),
        (("sweep", "cube.toml"), "512 × 512 × 512 voxels in 60 views would need"),
        (("sweep", "many.toml"), "fewer realisations"),
        (("reconstruct", "fine.hs", "--mu", "body.nii", "--psf", "0,0"), "voxels of 0.04 mm would need"),
        (
            ("reconstruct", "scan.hs", "--mu", "huge.hv", "--psf", "0,0"),
            "1000 × 1000 × 1000 values would need",
        ),
    ]
    limits, process = resource.getrlimit(resource.RLIMIT_AS), psutil.Process()
    resource.setrlimit(resource.RLIMIT_AS, (process.memory_info().vms + 2**31, limits[1]))
    try:
        for command, message in jobs:
            began = process.cpu_times().user
            assert message in margpl(*command, "--out", "out") and process.cpu_times().user < began + 10
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
    assert not Path("out").exists()


def test_a_sweep_in_python_is_judged_too():
    with pytest.raises(mp.InputError, match="fewer realisations"):
        mp.sweep(mp.Sweep(realisations=10**15))
