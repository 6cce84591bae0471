"""A study's inputs, as files or as objects. What several scans share is read, and worked on, once."""

from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from margpl.errors import InputError
from margpl.geometry.image import Image
from margpl.io.images import frame_of_reference, read_image
from margpl.io.projections import read_alike
from margpl.io.scans.scan import Geometry
from margpl.studies.keys import BinsSource, ImageSource, Keys
from margpl.studies.progress import Progress


def _identity(value: Any) -> Hashable:
    """Names and numbers are known by their value, and images and arrays by being the same object."""
    if isinstance(value, Keys):
        return _identity(tuple(vars(value).values()))
    if isinstance(value, tuple | list):
        return tuple(map(_identity, value))
    return value if isinstance(value, str | Path | int | float) else ("object", id(value))


class Sources:
    """One run's inputs."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self._done: dict[Hashable, tuple[Any, Any]] = {}

    def once[T](self, function: Callable[..., T], *arguments: Any) -> T:
        if (call := (function, _identity(arguments))) not in self._done:
            self._done[call] = function(*arguments), arguments  # While these live, no other has their id.
        return self._done[call][0]

    def image(self, source: ImageSource) -> Image:
        return self.once(_checked_image if isinstance(source, Image) else read_image, source)

    def frame(self, source: Any) -> str | None:
        """The DICOM frame of reference, if it is a file that has one."""
        return self.once(frame_of_reference, source) if isinstance(source, Path) else None


def _checked_image(image: Image) -> Image:
    if np.shape(image.values) != image.grid.shape:
        raise InputError(
            f"An image has values of shape {np.shape(image.values)}, on a grid of {image.grid.shape}."
        )
    values = np.asarray(image.values, np.float32)
    if not np.isfinite(values).all():
        raise InputError("An image has voxels that are NaN or infinite. Fill them in.")
    return Image(values, image.grid)


def bin_values(
    option: str, source: BinsSource, geometry: Geometry, writer: str | None = None
) -> Float[np.ndarray, "view *bins"]:
    """A value for each of a scan's bins."""
    if isinstance(source, Path):
        return read_alike(source, geometry, writer)
    values = np.asarray(source, np.float32)
    if values.shape != geometry.data_shape:
        raise InputError(f"{option} has shape {values.shape}, and the scan {geometry.data_shape}.")
    if not (np.isfinite(values).all() and values.min() >= 0):
        raise InputError(f"{option} has values that are negative, NaN or infinite.")
    return values
