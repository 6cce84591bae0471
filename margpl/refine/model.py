"""The model λ = u + t(c, z), with a penalty on the roughness of u alone."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from margpl.boundary.level_set import Boundary
from margpl.boundary.window import Window, window_around
from margpl.geometry.grid import Grid
from margpl.numerics import Scalar, matmul
from margpl.penalties.quadratic import LocalModel, Quadratic, Weights, uniform_weights
from margpl.pytrees import pytree, static
from margpl.refine.newton import Parts
from margpl.refine.prior import with_slack
from margpl.refine.template import Parameters, linearize

MARGIN_VOXELS = 3.5


@pytree
class RegionModel:
    """The regions, with room to move, and the window in which each is computed."""

    boundary: Boundary
    uniform: Weights
    windows: tuple[Window, ...] = static()

    @staticmethod
    def of(boundary: Boundary, grid: Grid, diagonals: bool = False) -> "RegionModel":
        margin = MARGIN_VOXELS * grid.voxel_size
        windows = tuple(window_around(boundary.region(r), grid, margin) for r in range(len(boundary.splines)))
        return RegionModel(with_slack(boundary), uniform_weights(grid, diagonals), windows)

    def linearize(self, parameters: Parameters, excess_blur: Float[Array, " dim"]) -> Parts:
        regions = enumerate(self.windows)
        return tuple(
            linearize(self.boundary.region(r), parameters, r, window, excess_blur) for r, window in regions
        )

    def largest_move(self, z: Float[Array, " z"]) -> Float[Array, ""]:
        """How far, in voxels, a change in z moves the boundaries: the RMS over the one that moves most."""
        moves = matmul(self.boundary.radial_loadings(), z)
        return jnp.sqrt(jnp.mean(moves**2, axis=1).max()) / self.windows[0].grid.voxel_size

    def assemble(self, pieces: list[Float[Array, "*window"]]) -> Float[Array, "*grid"]:
        """The sum of an image from each window."""
        placed = [
            window.embed(piece[None], outside=0) for piece, window in zip(pieces, self.windows, strict=True)
        ]
        return jnp.concatenate(placed).sum(axis=0)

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
