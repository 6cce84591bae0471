"""Lists of detector elements, for sentences."""

import numpy as np
from jaxtyping import Bool

MOST_LISTED = 4


def listed(name: str, flags: Bool[np.ndarray, " element"]) -> str:
    """The flagged elements' indices, from 0, in runs.

    >>> listed("row", np.array([0, 1, 1, 1, 0, 1], bool))
    'rows 1–3, 5'
    """
    runs = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
    spans = [f"{start}" if stop == start + 1 else f"{start}–{stop - 1}" for start, stop in runs]
    shown = spans[:MOST_LISTED] + ["…"] * (len(spans) > MOST_LISTED)
    return f"{name}{'s' * int(flags.sum() > 1)} {', '.join(shown)}"
