import dataclasses

import numpy as np
import pytest

import margpl as mp
from margpl.errors import InputError
from margpl.io.interfile.header import read_header
from margpl.io.interfile.sinograms import is_sinogram, read_sinogram, write_sinogram
from margpl.io.scans.precorrected import clip_negligible, shifted_poisson
from margpl.projectors.pet_geometry import PetGeometry

HEADER = """!INTERFILE :=
name of data file := scan.s
!type of data := PET
patient orientation := feet_in
imagedata byte order := LITTLEENDIAN
applied corrections := {None}
!number format := float
!number of bytes per pixel := 4
matrix axis label [4] := segment
!matrix size [4] := 3
matrix axis label [3] := axial coordinate
!matrix size [3] := {2, 1, 1}
matrix axis label [2] := view
!matrix size [2] := 4
matrix axis label [1] := tangential coordinate
!matrix size [1] := 5
minimum ring difference per segment := {0, 1, -1}
maximum ring difference per segment := {0, 1, -1}
number of rings := 2
number of detectors per ring := 16
inner ring diameter (cm) := 20
average depth of interaction (cm) := 0.5
distance between rings (cm) := 0.6
view offset (degrees) := 2
"""
STORED = np.arange(80, dtype="<f4").reshape(4, 4, 5)


def header_of(folder, text=HEADER, values=STORED):
    (folder / "scan.hs").write_text(text)
    values.tofile(folder / "scan.s")
    return read_header(folder / "scan.hs")


def test_planes_come_in_the_headers_order_and_go_back_as_they_came(tmp_path):
    counts, geometry = read_sinogram(header_of(tmp_path))
    np.testing.assert_array_equal(counts, STORED.transpose(1, 2, 0))
    assert geometry.segments == ((0, 0, 2), (1, 1, 1), (-1, -1, 1))
    np.testing.assert_allclose(np.degrees(geometry.angles), 2 + 11.25 + 45 * np.arange(4))
    np.testing.assert_allclose(geometry.offsets, 105 * np.sin(np.pi * np.arange(-2, 3) / 16))
    assert np.diag(geometry.axes).tolist() == [1, -1, 1]
    write_sinogram(tmp_path / "copy.hs", counts, geometry)
    assert (tmp_path / "copy.s").read_bytes() == STORED.tobytes()
    again = read_sinogram(read_header(tmp_path / "copy.hs"))[1]
    assert again.bin_size == pytest.approx(geometry.bin_size)
    assert dataclasses.replace(again, bin_size=geometry.bin_size) == geometry


@pytest.mark.parametrize("rings", [1, 5])
def test_a_new_geometry_survives_a_file(tmp_path, rings):
    geometry = PetGeometry.cylindrical(rings, 16, 100.0, 5.0, span=3, mashing=2, bins=6, bin_size=2.5)
    counts = np.random.default_rng(0).random(geometry.data_shape, "f4")
    write_sinogram(tmp_path / "scan.hs", counts, geometry)
    found, same = read_sinogram(read_header(tmp_path / "scan.hs"))
    assert same == geometry and np.array_equal(found, counts)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("!type", "matrix axis label [5] := timing positions\nmatrix size [5] := 9\n!type", "time-of-flight"),
        ("!type", "%number of TOF time bins := 13\n!type", "time-of-flight"),
        ("!type", "data format := CoincidenceList\n!type", "list-mode"),
        ("!type", "number of time frames := 3\n!type", "time frames"),
        ("!type", "Scanner geometry (BlocksOnCylindrical/Cylindrical/Generic) := Generic\n!type", "Generic"),
        ("inner ring", "originating system := PRT-1\n;", "PRT-1.*'Inner ring diameter"),
        ("{2, 1, 1}", "{2, 1}", "each of the 3 segments"),
        ("{2, 1, 1}", "{1, 2, 1}", "scan.hs: With 2 rings.*make 2 planes, not 1"),
        ("ring := 16", "ring := 4", "do not fit"),
        ("[2] := 4", "[2] := 4000000000", "limit"),
        ("rings := 2", "rings := 2000000", "limit"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(tmp_path, old, new, message):
    header = header_of(tmp_path, HEADER.replace(old, new))
    assert is_sinogram(header)
    with pytest.raises(InputError, match=message):
        read_sinogram(header)


def test_only_negligible_negatives_are_clipped(tmp_path):
    assert mp.read_projections(header_of(tmp_path, values=STORED - 1).path).counts.min() == 0
    assert clip_negligible(STORED - 1)[1] == pytest.approx(1 / 3080)
    precorrected = header_of(tmp_path, values=STORED - 10)
    with pytest.raises(InputError, match=r"scan\.hs: 10 of the values are negative.*prompts"):
        mp.read_projections(precorrected.path)
    assert read_sinogram(precorrected)[0].min() == -10


def test_shifted_counts_are_unbiased_or_refused():
    rng, mean = np.random.default_rng(0), np.ones(10**5)
    counts, additive = shifted_poisson(rng.poisson(10 * mean) - rng.poisson(6 * mean), 6 * mean)
    assert np.mean(counts - additive) == pytest.approx(4, rel=0.01)
    assert counts.var() == pytest.approx(counts.mean(), rel=0.02)
    delayed = rng.poisson(0.2 * mean)
    sparse = rng.poisson(0.5 * mean) - delayed
    with pytest.raises(InputError, match="counts, not their means"):
        shifted_poisson(sparse, delayed)
    with pytest.raises(InputError, match="stay negative"):
        shifted_poisson(sparse, 0.2 * mean)


def test_the_shared_headers_are_told_apart(data):
    for name in ("peer-pet/pet_activity.hv", "peer-spect/stir.hs", "peer-spect/mu.hv"):
        assert not is_sinogram(read_header(data / name))
    with pytest.raises(InputError, match="Inner ring diameter"):
        read_sinogram(read_header(data / "interfile-headers" / "Utahscat600k_ca_seg4.hs"))
