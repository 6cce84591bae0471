"""SPECT projections in a DICOM NM file of type TOMO."""

import contextlib
import dataclasses
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from pydicom import Dataset
from pydicom.valuerep import DT

from margpl.errors import InputError, about
from margpl.io.dicom import vendors
from margpl.io.dicom.attributes import item, items, nuclide_names, numbers, words
from margpl.io.dicom.files import moment, open_dicom, reading
from margpl.io.dicom.frames import frame_vectors, rescaled_frames, upright_frames
from margpl.io.dicom.orbit import Sweep, sweeps_of
from margpl.io.dicom.position import centres
from margpl.io.dicom.supported import require_supported
from margpl.io.formats import is_dicom
from margpl.io.scans.scan import Scan, one_orbit
from margpl.io.scans.windows import Selection, Window, photopeak_scan, unless_corrected
from margpl.io.scans.writers import Overrides, Writer
from margpl.projectors.spect_geometry import SpectGeometry

_MOST_WINDOW_FILES = 12


class _Acquisition(NamedTuple):
    """One file: all its energy windows, and in `scan` all else that it says. That has no counts yet."""

    windows: list[Window]
    scan: Scan

    @property
    def identity(self) -> tuple:
        """What the files of one acquisition's windows have in common."""
        scan, header = self.scan, self.scan.header or Dataset()
        seconds = np.ravel(scan.seconds).tolist()  # type: ignore[arg-type]
        return scan.geometry, scan.start, seconds, scan.frame_of_reference, header.get("StudyInstanceUID")


def _tomo_files(folder: Path) -> list[Path]:
    def is_tomo(path: Path) -> bool:
        with reading(path):
            return "TOMO" in words(open_dicom(path), "ImageType")

    files = [path for path in sorted(folder.rglob("*")) if not path.name.startswith(".") and is_dicom(path)]
    return files if len(files) == 1 else list(filter(is_tomo, files))


def _merged(folder: Path, overrides: Overrides) -> _Acquisition:
    """The one acquisition in a folder. GE exports a file for each energy window."""
    files = _tomo_files(folder)
    parts = [_acquisition(path, overrides) for path in files] if len(files) <= _MOST_WINDOW_FILES else []
    windows = [window for part in parts for window in part.windows]
    are_windows = len({window.ranges for window in windows}) == len(windows)
    if len(parts) == 1:
        return parts[0]
    if not parts or not are_windows or any(part.identity != parts[0].identity for part in parts):
        names = "".join(f" {path.relative_to(folder)}," for path in files[:5]).rstrip(",")
        raise InputError(
            f"{folder}: the folder has {len(files)} DICOM files of SPECT projections{':' * bool(files)}"
            f"{names}. Give one file of type TOMO, a folder of one scan's windows, or an Interfile header."
        )
    return _Acquisition([each._replace(number=n) for n, each in enumerate(windows, 1)], parts[0].scan)


def read_nm_projections(path: Path, selection: Selection, overrides: Overrides) -> Scan:
    windows, rest = _merged(path, overrides) if path.is_dir() else _acquisition(path, overrides)
    assert rest.header is not None and rest.stops is not None and isinstance(rest.geometry, SpectGeometry)
    with about(path), reading(path):
        corrected = words(rest.header, "CorrectedImage")
        selection, stops, notes = unless_corrected(
            selection, rest.stops, "SCAT" in corrected, "DECY" in corrected
        )
        drugs = items(rest.header, "RadiopharmaceuticalInformationSequence")
        peak = photopeak_scan(path, windows, rest.geometry, nuclide_names(drugs), selection)
        half_lives = {value for drug in drugs for value in numbers(drug, "RadionuclideHalfLife") if value > 0}
    return dataclasses.replace(
        rest,
        counts=peak.counts,
        scatter=peak.scatter,
        energy_kev=peak.energy_kev,
        stops=stops,
        half_life=peak.half_life or (float(*half_lives) if len(half_lives) == 1 else None),
        notes=(*peak.notes, *rest.notes, *notes),
    )


def _acquisition(path: Path, overrides: Overrides) -> _Acquisition:
    with about(path), reading(path):
        header = open_dicom(path, pixels=True)
        require_supported(header)
        writer = overrides.writer_of("DICOM", words(header, "Manufacturer"))
        frames = rescaled_frames(path, header) * np.float32(vendors.pixel_scale(header, writer))
        vectors = frame_vectors(header, len(frames))
        sweeps, notes = sweeps_of(header, vectors, has_radii=overrides.radius is None)
        sweeps = _with_true_radii(header, writer, sweeps, overrides)
        spacing = numbers(header, "PixelSpacing")
        if len(spacing) != 2 or spacing.min() <= 0:
            raise InputError("Pixel Spacing (0028,0030) must be two positive lengths.")
        counts, frame_notes = upright_frames(header, frames, sweeps, spacing[1])
        places, place_notes = centres(header, sweeps, (np.array(frames.shape[1:]) - 1) / 2 * spacing, writer)
        order, degrees = one_orbit(np.concatenate([sweep.degrees for sweep in sweeps]), sweeps[0].direction)
        # DICOM's angles are the patient's, so one scanner frame serves every patient position.
        geometry = SpectGeometry(
            angles=tuple(np.radians(degrees - 180)),
            radii=tuple(np.concatenate([sweep.radii for sweep in sweeps])[order]),
            bins=frames.shape[2],
            rows=frames.shape[1],
            bin_size=float(spacing[1]),
            row_size=float(spacing[0]),
            centre=places[0] if places else None,
            other_centres=tuple(places[1:]),
        )
        geometry, ct_notes = vendors.in_frame_of_ct(header, writer, geometry)
        stops, head_notes = _stops(header, writer, sweeps, overrides)
        seconds = np.concatenate([np.full(len(sweep.degrees), sweep.seconds) for sweep in sweeps])[order]
        scan = Scan(
            np.empty(0),
            geometry,
            seconds=seconds if seconds.min() > 0 else None,
            stops=stops[order],
            start=_start(header),
            frame_of_reference=str(header.get("FrameOfReferenceUID") or "") or None,
            notes=tuple(dict.fromkeys([*notes, *frame_notes, *place_notes, *ct_notes, *head_notes])),
            header=header,
            writer=writer,
            is_orientation_assumed=writer.name == "unknown",
        )
        numbered = enumerate(np.unique(vectors[0]).tolist())
        return _Acquisition(
            [_window(header, number, counts[index, order]) for index, number in numbered], scan
        )


def _with_true_radii(
    header: Dataset, writer: Writer, sweeps: list[Sweep], overrides: Overrides
) -> list[Sweep]:
    stated = np.concatenate([sweep.radii for sweep in sweeps])
    if (radii := overrides.radii(len(stated))) is None:
        radii = stated + vendors.radius_offsets(header, writer, len(stated))
    parts = np.split(radii, np.cumsum([len(sweep.radii) for sweep in sweeps])[:-1])
    return [sweep._replace(radii=part) for sweep, part in zip(sweeps, parts, strict=True)]


def _stops(
    header: Dataset, writer: Writer, sweeps: list[Sweep], overrides: Overrides
) -> tuple[Int[np.ndarray, " view"], list[str]]:
    """Each stored view's place in time."""
    stated = np.concatenate([sweep.stops for sweep in sweeps])
    if (given := overrides.stops(len(stated))) is not None:
        return given, []
    if (heads := vendors.merged_heads(header, writer, sweeps)) == 1:
        return stated, []
    note = (
        f"The file's one detector is taken to be {heads} heads that counted together. --heads overrides that."
    )
    return stated % (len(stated) // heads), [note]


def _window(header: Dataset, number: int, counts: Float[np.ndarray, "view bin row"]) -> Window:
    window = item(header, "EnergyWindowInformationSequence", number)
    limits = (
        [*numbers(each, "EnergyWindowLowerLimit"), *numbers(each, "EnergyWindowUpperLimit")]
        for each in items(window, "EnergyWindowRangeSequence")
    )
    ranges = tuple(
        (float(pair[0]), float(pair[1])) for pair in limits if len(pair) == 2 and pair[0] < pair[1]
    )
    return Window(number, str(window.get("EnergyWindowName") or ""), ranges, counts)


def _start(header: Dataset) -> datetime | None:
    """Only the acquisition's own time will do: a series or a study may begin long before."""
    date = header.get("AcquisitionDate") or header.get("SeriesDate") or header.get("StudyDate")
    if date and (time := header.get("AcquisitionTime")):
        return moment(date, time)
    with contextlib.suppress(ValueError):
        if both := header.get("AcquisitionDateTime"):
            return datetime.combine(DT(both).date(), DT(both).time())
    return None
