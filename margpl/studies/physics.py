"""From a study's keys to its scan, and to what the system model needs."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from margpl.errors import InputError
from margpl.geometry.image import Image
from margpl.io.projections import read_projections
from margpl.io.scans.scan import Scan
from margpl.projectors.attenuation import attenuation_from_ct
from margpl.projectors.collimator import Collimator
from margpl.projectors.pet_geometry import PetGeometry
from margpl.studies.keys import Corrections, ImageSource, Physics
from margpl.studies.sources import Sources, bin_values


class Model(NamedTuple):
    """The physics of one scan. `additive` is the user's term alone, without the scan's own scatter."""

    mu: Image | None
    blur: Collimator
    additive: Float[np.ndarray, "view *bins"] | float
    norm: Float[np.ndarray, "view *bins"] | None


def map_source(keys: Physics) -> ImageSource | None:
    return keys.ct or keys.mu


def read_scan(source: Path | Scan, keys: Physics, corrections: Corrections) -> Scan:
    is_replaced = keys.additive is not None and not corrections.dew_weight
    scatter = corrections.scatter or ("none" if is_replaced else "auto")
    for_files: dict[str, Any] = {
        "window": keys.window,
        "writer": keys.writer,
        "radius": keys.radius,
        "heads": keys.heads,
    }
    for_files |= {"dew_weight": corrections.dew_weight, "subtracted_randoms": corrections.subtracted_randoms}
    if isinstance(source, Path):
        return read_projections(source, scatter=scatter, **for_files)
    for_files["scatter"] = None if scatter in ("auto", "none") else scatter
    if unusable := [name for name, value in for_files.items() if value is not None]:
        raise InputError(f"'{unusable[0]}' says how to read a file. For a Scan, give it to read_projections.")
    return _checked_scan(source, has_scatter=scatter == "auto")


def _checked_scan(scan: Scan, has_scatter: bool) -> Scan:
    scan = dataclasses.replace(scan, counts=bin_values("The array of counts", scan.counts, scan.geometry))
    if scan.scatter is None:
        return scan
    if has_scatter or isinstance(scan.geometry, PetGeometry):  # PET's is the shift that the counts now hold.
        return dataclasses.replace(scan, scatter=bin_values("The scatter", scan.scatter, scan.geometry))
    return dataclasses.replace(scan, scatter=None, notes=(*scan.notes, "The scan's own scatter is not used."))


def read_model(keys: Physics, scan: Scan, sources: Sources) -> Model:
    mu, blur = _attenuation(keys, scan, sources), _blur(keys, scan)
    additive, norm = (
        None if source is None else bin_values(option, source, scan.geometry, keys.writer)
        for option, source in [("--additive", keys.additive), ("--norm", keys.norm)]
    )
    return Model(mu, blur, 0.0 if additive is None else additive, norm)


def _attenuation(keys: Physics, scan: Scan, sources: Sources) -> Image | None:
    if (keys.mu is not None) + (keys.ct is not None) + keys.no_attenuation != 1:
        raise InputError("Give one of --mu FILE, --ct FILE and --no-attenuation.")
    if keys.ct is not None:
        return sources.once(attenuation_from_ct, sources.image(keys.ct), _energy(keys, scan, "--ct"))
    return sources.image(keys.mu) if keys.mu else None


def _blur(keys: Physics, scan: Scan) -> Collimator:
    is_pet = isinstance(scan.geometry, PetGeometry)
    if is_pet and keys.collimator:
        raise InputError("A PET scanner has no collimator. Give its resolution as --psf 0,SIGMA_MM.")
    if keys.collimator and not keys.psf:
        hole, length, intrinsic = keys.collimator
        return Collimator.from_holes(hole, length, intrinsic, _energy(keys, scan, "--collimator"))
    if is_pet or (keys.psf and not keys.collimator):
        return keys.psf if isinstance(keys.psf, Collimator) else Collimator(*keys.psf or (0.0, 0.0))
    raise InputError(
        "Give either --psf SLOPE,SIGMA0_MM (0,0 for no blur) or --collimator HOLE,LENGTH,INTRINSIC."
    )


def _energy(keys: Physics, scan: Scan, needy: str) -> float:
    energy = scan.energy_kev if keys.energy is None else keys.energy
    if energy is None:
        raise InputError(
            f"{needy} needs the photons' energy, which the projections do not give. Add --energy."
        )
    return energy
