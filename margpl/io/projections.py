"""Reading and writing SPECT projections and PET sinograms, in the format that their content shows."""

import math
from collections.abc import Sequence
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from margpl.errors import InputError, about
from margpl.io.formats import is_dicom
from margpl.io.interfile import sinograms
from margpl.io.interfile.header import Header, read_header
from margpl.io.interfile.patient import position_keys
from margpl.io.interfile.projections import read_interfile_projections, write_interfile_projections
from margpl.io.scans.precorrected import clip_negligible, shifted_poisson
from margpl.io.scans.scan import Geometry, Scan
from margpl.io.scans.windows import SCATTER_METHODS, Selection
from margpl.io.scans.writers import WRITERS, Overrides
from margpl.projectors.pet_geometry import PetGeometry

ANNIHILATION_KEV = 511.0


def read_projections(
    path: str | Path,
    *,
    window: int | None = None,
    scatter: str = "auto",
    dew_weight: float | None = None,
    subtracted_randoms: str | Path | None = None,
    writer: str | None = None,
    radius: float | Sequence[float] | None = None,
    heads: int | None = None,
) -> Scan:
    """Read SPECT projections, with the heads merged into one orbit, or a PET sinogram.

    Args:
        path: An Interfile header, a DICOM NM file, or a folder with one scan's DICOM files in it.
        window: The photopeak's number in the file, from 1. Needed only if several windows could be it.
        scatter: "tew" or "dew" for the triple- or dual-energy-window estimate, "none", or "auto" for
            the best that the file's windows allow.
        dew_weight: Estimate scatter as this multiple of the lower window's counts. Default: half the
            photopeak's width over the lower window's.
        subtracted_randoms: For a precorrected sinogram, a smooth estimate of the randoms it has lost.
        writer: Whose conventions the file follows: "stir", "margpl", "simind", "xmedcon", "gate" or
            "interfile" (the standard); or "ge", "siemens" or "dicom". Default: whom the file names.
        radius: The orbit's radius in mm, or one for each view as stored, in place of the file's.
        heads: How many heads counted at the same time, in place of the file's.
    """
    path, selection = Path(path), Selection(window, scatter, dew_weight)
    overrides = Overrides(writer, radius, heads)
    if scatter not in SCATTER_METHODS:
        raise InputError(f"The scatter method must be one of {', '.join(SCATTER_METHODS)}, not '{scatter}'.")
    if dew_weight is not None and not (0 < dew_weight < math.inf and scatter in ("auto", "dew")):
        raise InputError("The dual-window weight must be positive, and goes with the scatter method 'dew'.")
    if not path.exists():
        raise InputError(f"{path}: there is no such file.")
    header = read_header(path) if path.is_file() and not is_dicom(path) else None
    if header and sinograms.is_sinogram(header):
        if window or dew_weight or scatter not in ("auto", "none"):
            raise InputError(f"{path}: a PET sinogram has no energy windows. Give its scatter as --additive.")
        if writer or heads or radius is not None:
            raise InputError(
                f"{path}: --writer, --radius and --heads are for SPECT, and this is a PET sinogram."
            )
        return _pet_scan(header, subtracted_randoms)
    if subtracted_randoms is not None:
        raise InputError(f"{path}: only a PET sinogram has randoms, and these are SPECT projections.")
    if header:
        return read_interfile_projections(header, selection, overrides)
    from margpl.io.dicom.nm import read_nm_projections  # pydicom is slow to import.

    return read_nm_projections(path, selection, overrides)


def _pet_scan(header: Header, subtracted_randoms: str | Path | None) -> Scan:
    stored, geometry = sinograms.read_sinogram(header)
    randoms = None if subtracted_randoms is None else read_alike(subtracted_randoms, geometry)
    with about(header.path):
        if randoms is not None:
            counts, shift = shifted_poisson(stored, randoms)
            return Scan(jnp.asarray(counts, float), geometry, jnp.asarray(shift, float), ANNIHILATION_KEV)
        counts, added = clip_negligible(stored)
    notes = [f"Negative values were set to zero, which adds {added:.2%} to the counts."] * (added > 0)
    return Scan(jnp.asarray(counts, float), geometry, None, ANNIHILATION_KEV, notes=tuple(notes))


def read_alike(
    path: str | Path, geometry: Geometry, writer: str | None = None
) -> Float[np.ndarray, "view *bins"]:
    """Values for each bin of a scan, such as its scatter, from a file that must have the same layout.

    `writer` is the one that the user named for the scan. It holds for a file of that format, unless ours.
    """
    radius = None if isinstance(geometry, PetGeometry) else geometry.radii[0]  # The file need not have one.
    other = read_projections(path, scatter="none", radius=radius)
    own = other.writer
    if writer and own and own.name != "margpl" and own.file_format == WRITERS[writer].file_format:
        other = read_projections(path, scatter="none", radius=radius, writer=writer)
    if other.geometry.data_shape != geometry.data_shape or type(other.geometry) is not type(geometry):
        raise InputError(f"{path}: it has shape {other.counts.shape}, and the scan {geometry.data_shape}.")
    turns = np.exp(1j * np.subtract(other.geometry.angles, geometry.angles))
    if np.abs(turns - 1).max() > 0.01:
        raise InputError(f"{path}: its views are at other angles than the scan's.")
    sizes, scan_sizes = other.geometry.grid().spacing, geometry.grid().spacing
    is_same_size = np.allclose(sizes, scan_sizes, atol=0.01 * scan_sizes.min())
    if not is_same_size or position_keys(other.geometry.axes) != position_keys(geometry.axes):
        raise InputError(f"{path}: its pixel size, or the patient's position, is not the scan's.")
    if getattr(other.geometry, "segments", ()) != getattr(geometry, "segments", ()):
        raise InputError(f"{path}: its segments are not the scan's, or not in the same order.")
    return np.asarray(other.counts)


def write_projections(path: str | Path, scan: Scan) -> None:
    """Write an Interfile header, and beside it a data file ending in `.s`. Times and windows are left out."""
    if isinstance(scan.geometry, PetGeometry):
        sinograms.write_sinogram(path, scan.counts, scan.geometry)
    else:
        write_interfile_projections(path, scan.counts, scan.geometry)
