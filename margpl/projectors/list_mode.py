"""Another package's list-mode projector, laid out so that the solvers for binned counts serve it."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from margpl.errors import InputError
from margpl.geometry.image import Image
from margpl.projectors.custom import pair_projector
from margpl.projectors.projector import Projector

VIEWS = 64

Data = Float[np.ndarray, "view slot"]


def list_mode_scan(
    forward: Callable[[np.ndarray, np.ndarray], ArrayLike],
    back: Callable[[np.ndarray, np.ndarray], ArrayLike],
    sensitivity: Image,
    events: int,
    additive: ArrayLike = 0.0,
) -> tuple[Data, Projector, Data]:
    """The counts, projector and additive term for `Problem.of`, whose likelihood is that of the events.

    Args:
        forward: From an image and some events' indices to the expected counts along their lines.
        back: Its transpose, from a value for each of those events and their indices.
        sensitivity: The back projection of ones over all the lines, whether or not they had an event.
        additive: The expected randoms and scatter along each event's line.
    """
    if events < VIEWS or np.shape(additive) not in ((), (events,)):
        raise InputError(f"List mode needs at least {VIEWS} events, and one additive term or one for each.")
    # Events are dealt out to views. Each view's last slot has no count, and stands for all its empty lines.
    table = np.arange(VIEWS * (math.ceil(events / VIEWS) + 1)).reshape(-1, VIEWS).T
    counts, seen = (table < events).astype("f4"), np.asarray(sensitivity.values, float) / VIEWS

    def project(image: np.ndarray, views: Int[np.ndarray, " view"]) -> Data:
        data, used = np.zeros(table[views].shape), counts[views] > 0
        data[used] = forward(image, table[views][used])
        data[:, -1] = np.sum(seen * image) - data.sum(axis=1)
        return data

    def back_project(data: Data, views: Int[np.ndarray, " view"]) -> np.ndarray:
        used = counts[views] > 0
        of_events = back((data - data[:, -1:])[used], table[views][used])
        return np.reshape(of_events, seen.shape) + seen * data[:, -1].sum()

    projector = pair_projector(project, back_project, sensitivity.grid, table.shape, takes_views=True)
    extra = counts * np.broadcast_to(additive, events)[table % events]
    return counts, dataclasses.replace(projector, is_list_mode=True), extra
