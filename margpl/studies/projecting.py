"""Projections of a known image: what `margpl project` does."""

import contextlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from margpl.compile_cache import keeping_compiled_code
from margpl.errors import InputError
from margpl.geometry.image import Image, resample
from margpl.io.projections import write_projections
from margpl.io.results.folders import results_folder
from margpl.io.scans.model import pet_blur
from margpl.io.scans.model_size import require_model_fits, require_resamplable
from margpl.io.scans.scan import Scan
from margpl.projectors.pet import pet_projector
from margpl.projectors.pet_geometry import PetGeometry
from margpl.projectors.spect import spect_projector, width_to_hold
from margpl.projectors.spect_geometry import SpectGeometry
from margpl.studies.frames import require_one_frame, require_one_origin
from margpl.studies.keys import Corrections, ProjectKeys
from margpl.studies.notes import on_position, on_writer
from margpl.studies.physics import Model, map_source, read_model, read_scan
from margpl.studies.progress import SILENT, Progress
from margpl.studies.provenance import files_read
from margpl.studies.sources import Sources
from margpl.studies.wording import naming_keys

Projected = tuple[Float[np.ndarray, "view *bins"], list[str]]


def project(
    image: str | Path | Image,
    like: str | Path | Scan,
    out: str | Path | None = None,
    *,
    overwrite: bool = False,
    progress: Progress = SILENT,
    **keys: Any,
) -> Scan:
    """Project an image without noise, in the layout of `like`, as `margpl project` does.

    `keys` are that command's options, as in `Study`. The result's `notes` say what was assumed.

    Args:
        out: An Interfile header to write, ending in `.hs`.
    """
    given = ProjectKeys(image=image, like=like, **keys)
    with naming_keys(), keeping_compiled_code(), contextlib.ExitStack() as stack:
        if out is not None:
            if (out := Path(out)).suffix.lower() != ".hs":
                raise InputError(f"--out must end in .hs, not '{out.name}'.")
            names = (out.with_suffix(".s").name, out.name)
            held = stack.enter_context(
                results_folder(out.parent, names, overwrite, reads=files_read(given), is_shared=True)
            )
        scan = _projected(given, Sources(progress))
        if out is not None:
            write_projections(held.scratch / out.name, scan)
    for note in scan.notes:
        progress.note(note)
    return scan


def _projected(keys: ProjectKeys, sources: Sources) -> Scan:
    if keys.image is None or keys.like is None:
        raise InputError("Give an image, and with --like the projections whose layout it is to have.")
    activity, like = sources.image(keys.image), read_scan(keys.like, keys, Corrections(scatter="none"))
    model, named = read_model(keys, like, sources), keys.image if isinstance(keys.image, Path) else "given"
    if np.min(np.asarray(activity.values)) < 0:
        raise InputError(f"The image {named} has negative activity. Set its negative voxels to zero.")
    if model.mu is not None and not model.mu.grid.overlaps(activity.grid):
        raise InputError(f"The attenuation map and the image {named} do not overlap.")
    if not keys.assume_registered:
        require_one_origin(keys.image, map_source(keys))
        frames = [like.frame_of_reference, sources.frame(keys.image), sources.frame(map_source(keys))]
        require_one_frame("The files", frames, "Give files of one study")
    notes = [*on_writer(like), *[on_position("image")] * (like.geometry.centre is None)]
    if model.mu is not None and (apart := np.linalg.norm(model.mu.grid.centre - activity.grid.centre)) > 0.1:
        notes.append(
            f"The attenuation map's middle is {apart:.1f} mm from the image's. `reconstruct` centres the "
            "result on the map, so first crop or pad the map to the image's box."
        )
    geometry = like.geometry.placed_on(activity.grid)
    with sources.progress.stage("Projecting"):
        if isinstance(geometry, PetGeometry):
            counts, more_notes = _pet_counts(activity, geometry, model)
        else:
            counts, more_notes = _spect_counts(activity, geometry, model)
    counts = (counts if model.norm is None else counts * model.norm) + model.additive
    return Scan(counts, geometry, notes=(*notes, *more_notes))


def _pet_counts(activity: Image, geometry: PetGeometry, model: Model) -> Projected:
    require_model_fits(geometry, activity.grid, model.mu)
    projector = pet_projector(geometry, mu=model.mu, blur=pet_blur(model.blur), grid=activity.grid)
    note = f"The values are taken per {activity.grid.spacing[0]:.4g} mm of line, a voxel's width."
    return np.asarray(projector.forward(resample(activity, activity.grid))), [note]


def _spect_counts(activity: Image, geometry: SpectGeometry, model: Model) -> Projected:
    width, notes = width_to_hold(geometry, activity), []
    require_model_fits(geometry, geometry.grid(width), model.mu)
    require_resamplable("image", activity.grid, geometry.grid(width))
    projector = spect_projector(geometry, mu=model.mu, collimator=model.blur, width=width)
    per_voxel = (projector.grid.voxel_size / activity.grid.voxel_size) ** activity.grid.ndim
    in_field = per_voxel * np.asarray(resample(activity, projector.grid))
    if in_field.sum() < 0.99 * (total := np.asarray(activity.values).sum()):
        notes.append(f"{1 - in_field.sum() / total:.0%} of the activity is beyond the detector's rows.")
    if not np.isclose(per_voxel, 1, rtol=1e-3):
        notes.append(f"The image has {per_voxel:.4g} voxels to a detector-sized one. Each counts in full.")
    return np.asarray(projector.forward(jax.device_put(in_field))), notes
