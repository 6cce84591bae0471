import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import margpl as mp

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=60)
VALUES = np.arange(24, dtype="<f4").reshape(4, 3, 2)
NAME = "données du scan.v"
ENTRIES = {
    "name of data file": NAME,
    "imagedata byte order": "littleendian",
    "number format": "short float",
    "number of bytes per pixel": "4",
    "data offset in bytes": "0",
    "image scaling factor [1]": "1",
    **{f"matrix size [{axis}]": str(axis + 1) for axis in (1, 2, 3)},
    **{f"scaling factor (mm/pixel) [{axis}]": f"{axis}.5" for axis in (1, 2, 3)},
    "first pixel offset (mm) [1]": "-2",
}
BLANKS = st.sampled_from(["", " ", "\t", "   ", "\xa0"])
CASES = st.sampled_from([str.lower, str.upper, str.title])
REMARKS = st.text("aé ü;:=!\\{}1\x0c\x85", max_size=8).map(lambda text: f";{text}")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("étude 1")
    VALUES.tofile(folder / NAME)
    return folder


@st.composite
def spellings(draw):
    lines, blank, case = ["!INTERFILE :="], draw(BLANKS), draw(CASES)
    for key, value in draw(st.permutations(list(ENTRIES.items()))):
        key = draw(st.sampled_from(["", "!"])) + case(key).replace(" ", draw(BLANKS | st.just("_")))
        if value == NAME:
            value = draw(
                st.sampled_from(["{}", "./{}", "C:\\Mes images\\{}", "/old disk/{}", '"{}"'])
            ).format(NAME)
        else:
            value = case(value)
        lines.append(blank.join(["", key, ":=", value, draw(st.just("") | REMARKS)]))
    lines.insert(draw(st.integers(0, len(lines))), draw(REMARKS))
    text = draw(st.sampled_from(["\n", "\r\n", "\r"])).join(
        [*lines, "!END OF INTERFILE :=", "matrix size [1] := 9"]
    )
    return text.encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "latin-1"])))


@SEEDED
@given(spellings())
def test_any_spelling_of_a_header_gives_the_same_image(folder, content):
    (folder / "image.hv").write_bytes(content)
    image = mp.read_image(folder / "image.hv")
    np.testing.assert_array_equal(image.values, VALUES.T)
    np.testing.assert_array_equal(image.grid.affine[:3], np.c_[np.diag([-1.5, -2.5, -3.5]), [2, 2.5, 5.25]])


ODD = ["", "0", "-1", "1e400", "1e300", "1e-320", "nan", "{}", "{1,2}", "2.5", "\0", ".", "x" * 300, "²"]


@settings(SEEDED, max_examples=150)
@given(
    st.dictionaries(st.sampled_from(list(ENTRIES)), st.sampled_from(ODD) | st.text(max_size=6), max_size=2),
    st.binary(max_size=20),
    st.integers(0, 800),
)
def test_garbage_gives_an_input_error_or_a_finite_image(folder, changes, junk, place):
    content = "".join(f"{key} := {value}\n" for key, value in (ENTRIES | changes).items()).encode()
    (folder / "image.hv").write_bytes(content[:place] + junk + content[place:])
    with contextlib.suppress(mp.InputError):
        image = mp.read_image(folder / "image.hv")
        assert np.isfinite(image.values).all() and 0 < image.grid.voxel_ml < np.inf
