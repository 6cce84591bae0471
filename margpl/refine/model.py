"""The model λ = u + t(c, z), with a penalty on the roughness of u alone."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from margpl.boundary.level_set import Boundary
from margpl.boundary.window import Window, neighbourhoods, window_around
from margpl.geometry.grid import Grid
from margpl.numerics import Scalar, add_up, matmul
from margpl.penalties.quadratic import LocalModel, Quadratic, Weights, uniform_weights
from margpl.pytrees import pytree, static
from margpl.refine.newton import Parts
from margpl.refine.prior import with_slack
from margpl.refine.template import Group, Parameters, Part, linearize

MARGIN_VOXELS = 3.5
NEIGHBOUR_GAP_VOXELS = 3.0


@pytree
class RegionModel:
    """The regions, with room to move, in groups."""

    boundary: Boundary
    uniform: Weights
    groups: tuple[Group, ...] = static()

    @staticmethod
    def of(boundary: Boundary, grid: Grid, diagonals: bool = False) -> "RegionModel":
        groups = tuple(
            Group(members, window_around(boundary.regions(*members), grid, MARGIN_VOXELS * grid.voxel_size))
            for members in neighbourhoods(boundary, NEIGHBOUR_GAP_VOXELS * grid.voxel_size)
        )
        return RegionModel(with_slack(boundary), uniform_weights(grid, diagonals), groups)

    @property
    def windows(self) -> list[Window]:
        return [group.window for group in self.groups]

    def linearize(self, parameters: Parameters, excess_blur: Float[Array, " dim"]) -> Parts:
        return tuple(linearize(self.boundary, parameters, group, excess_blur) for group in self.groups)

    def by_region(self, measure: Callable[[Group, Part], Array], parts: Parts) -> Float[Array, "region ..."]:
        """What `measure` gives for the members of each group, in the order of the regions."""
        order = np.argsort([member for group in self.groups for member in group.members])
        return jnp.concatenate([measure(*each) for each in zip(self.groups, parts, strict=True)])[order]

    def largest_move(self, z: Float[Array, " z"]) -> Float[Array, ""]:
        """How far, in voxels, a change in z moves the boundaries: the RMS over the one that moves most."""
        moves = matmul(self.boundary.radial_loadings(), z)
        return jnp.sqrt(jnp.mean(moves**2, axis=1).max()) / self.windows[0].grid.voxel_size

    def assemble(self, pieces: list[Float[Array, "*window"]]) -> Float[Array, "*grid"]:
        """The sum of an image from each window."""
        return add_up(
            w.embed(piece[None], outside=0)[0] for piece, w in zip(pieces, self.windows, strict=True)
        )

    def from_spectra(self, spectra: list[Array]) -> Float[Array, "*grid"]:
        pairs = zip(spectra, self.windows, strict=True)
        return self.assemble([jnp.fft.irfftn(spectrum, window.grid.shape) for spectrum, window in pairs])


@pytree
class AroundTemplate:
    """β R(λ − template)."""

    weights: Weights
    template: Float[Array, "*grid"]
    beta: Scalar

    def quadratic_at(self, image: Float[Array, "*grid"], field: Bool[Array, "*grid"]) -> LocalModel:
        quadratic = Quadratic(self.weights.within(field), self.beta)
        return LocalModel(quadratic, -quadratic.gradient(self.template))
