"""What every solver returns."""

from typing import NamedTuple

from jaxtyping import Array, Bool, Float


class Reconstruction(NamedTuple):
    """An activity image on the projector's grid, and how far it can be trusted.

    Attributes:
        converged: Whether the image is within the tolerance of the objective's maximum. A solver that
            runs a fixed number of iterations makes no such claim, and says False.
        passes: The work done, in forward plus back projections of all the data.
        error: The estimated distance from the maximum, as a fraction of the background activity, or
            infinity if there is no estimate.
    """

    image: Float[Array, "*grid"]
    converged: Bool[Array, ""]
    passes: Float[Array, ""]
    error: Float[Array, ""]
