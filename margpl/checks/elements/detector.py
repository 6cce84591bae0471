"""The counts, as faulty elements are taken out of them one by one."""

from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Bool

from margpl.checks.arrays import Cube
from margpl.checks.wording import listed

Bins = Bool[np.ndarray, "view column row"]
Element = Literal["view", "column", "row", "pixel", "bin"]  # A pixel is the same bin in many views.


class Detector(NamedTuple):
    """Its arrays change in place. Faulty bins hold zero in `counts` and `template`.

    Attributes:
        template: The counts of a flat image. A step that they share is the model's, and no fault.
        live: The bins not yet found faulty.
        notes: A sentence for each fault.
    """

    counts: Cube
    template: Cube
    live: Bins
    notes: list[str]

    def leave_out(self, bins: Bins, state: str, element: Element) -> None:
        bins = bins & self.live
        if bins.any():
            self.live[bins], self.counts[bins], self.template[bins] = False, 0, 0
            self.notes.append(
                f"The detector is {state} in {self._place(bins, element)}. Those bins are left out."
            )

    def _place(self, bins: Bins, element: Element) -> str:
        views, columns, rows = (np.asarray(bins.any(axis=others)) for others in [(1, 2), (0, 2), (0, 1)])
        if element == "view":
            return listed("view", views)
        places = []
        if element != "row":
            places.append(listed("column", columns))
        if element != "column" and len(rows) > 1:
            places.append(listed("row", rows))
        if np.any(~views & self.live.any(axis=(1, 2))):
            places.append(listed("view", views))
        return " of ".join(places)
