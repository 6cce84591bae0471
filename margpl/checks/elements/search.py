"""The search for faulty elements, in an order in which one fault does not hide or mimic another."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool
from numpy.typing import ArrayLike

from margpl.checks.arrays import as_cube, ratio
from margpl.checks.elements import brief, lasting
from margpl.checks.elements.detector import Detector
from margpl.projectors.pet import PetProjector
from margpl.projectors.projector import Projector, innermost, is_list_mode
from margpl.projectors.spect import SpectProjector


class FaultyElements(NamedTuple):
    """The bins to keep in the model, and sentences for the user about the others."""

    live: Bool[np.ndarray, "view *bins"]
    notes: list[str]


def faulty_elements(counts: ArrayLike, projector: Projector, additive: ArrayLike = 0.0) -> FaultyElements:
    """The bins whose counts no source could have given. It costs one forward projection.

    Rows, columns and patches are tested only in SPECT and PET. The notes count from 0.
    """
    shape, scanner = projector.data_shape, innermost(projector)
    values = np.array(counts, np.float32)
    # Counts that are not valid are the likelihood's to refuse.
    is_valid = values.shape == shape and np.shape(additive) in ((), shape) and np.isfinite(values).all()
    has_views = len(shape) > 1 and shape[0] > 1 and not is_list_mode(scanner)
    if not (is_valid and has_views and values.min() >= 0):
        return FaultyElements(np.ones(values.shape, bool), [])
    flat = np.asarray(projector.forward(jnp.ones(projector.grid.shape)), np.float32)
    template = flat * ratio(values.sum(), flat.sum()) + np.asarray(additive, np.float32)
    detector = Detector(as_cube(values), as_cube(template), np.ones(as_cube(values).shape, bool), [])

    is_sinogram = isinstance(scanner, SpectProjector | PetProjector)
    detector.leave_out(brief.dead_views(detector)[:, None, None], "dead", "view")
    hot = brief.hot_bins(detector, is_sinogram)
    detector.leave_out(brief.hot_views(detector, hot)[:, None, None], "hot", "view")
    detector.leave_out(hot, "hot", "bin")
    if isinstance(scanner, SpectProjector):
        lasting.leave_out_in_spect(detector, scanner)
    elif isinstance(scanner, PetProjector):
        lasting.leave_out_in_pet(detector, as_cube(np.broadcast_to(additive, shape)))
    if is_sinogram:
        detector.leave_out(brief.dead_bins(detector), "dead", "bin")
    return FaultyElements(detector.live.reshape(shape), detector.notes)
