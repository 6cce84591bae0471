"""All that a region's `Parameters` leave unexplained, as one Gaussian over its probes and quantities."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from margpl.numerics import add_up, einsum, matmul
from margpl.pytrees import stacked
from margpl.refine.fields import matern_terms, term_sums
from margpl.refine.model import Levels, Quantities, Region
from margpl.refine.priors import Priors
from margpl.refine.shapes import MODES
from margpl.refine.surroundings import correlated_size, fine_length, half_width

FAINTEST = 0.002  # Surroundings count as at least this share of the region's activity.
MOST_FINE_SHAPE = 0.1  # In radii. However vague a boundary is, anatomy is no rougher than this.
BORDER_GAIN = 2.0  # Makes the error at the border of the field of view as large as the activity there.
ROUNDING = 1e-5  # Of a variance: enough for a Cholesky factor in single precision.


class White(NamedTuple):
    """White noise of some density, and its weights in the image and in each of the `Quantities`."""

    density: Float[Array, "#*cells"]
    image: Float[Array, "*cells"]
    total: Float[Array, "*cells"] | float = 0.0
    size: Float[Array, "*cells"] | float = 0.0
    background: Float[Array, "*cells"] | float = 0.0


class Covariance(NamedTuple):
    """Among the probes, between them and the `Quantities`, and among those."""

    probes: Float[Array, "probe probe"]
    cross: Float[Array, "probe quantity"]
    quantities: Float[Array, "quantity quantity"]

    def __add__(self, other: Covariance) -> Covariance:  # type: ignore[override]
        return Covariance(*(a + b for a, b in zip(self, other, strict=True)))


class Nuisance(NamedTuple):
    """The whole covariance, whitened. `nuisance_of` gives one for each texture, on a first axis.

    Attributes:
        root: The Cholesky factor of the probes' covariance.
        cross: The whitened probes' covariance with the quantities.
        remainder: The quantities' covariance, given the probes.
    """

    root: Float[Array, "probe probe"]
    cross: Float[Array, "probe quantity"]
    remainder: Float[Array, "quantity quantity"]

    def whitened(self, averages: Float[Array, "column probe"]) -> Float[Array, "column probe"]:
        return solve_triangular(self.root, averages.T, lower=True).T

    def weights(self, whitened: Float[Array, "column probe"]) -> Float[Array, "column probe"]:
        """The weights of the probes that act as these do on the whitened ones."""
        return solve_triangular(self.root, whitened.T, lower=True, trans=1).T


def nuisance_of(
    region: Region,
    levels: Levels,
    background_sd: Float[Array, "2"],
    priors: Priors,
) -> tuple[Nuisance, Float[Array, "2 probe probe"]]:
    """Also the shares of the probes' covariance that the surroundings' coarse and fine unevenness have."""
    box, around, surface, observation = (
        region.box,
        region.surroundings,
        region.surface,
        region.probes.observation,
    )
    inside, interior = surface.inside(), region.activities(region.activity, surface.distance)[0]
    patch = correlated_size(fine_length(half_width(box)))

    def outside(sd: Array) -> White:
        return White(sd**2 * patch, 1 - inside, background=around.shell / box.cell_size)

    level = jnp.maximum(around.activity, around.level).clip(0) + FAINTEST * levels.amplitude
    backgrounds = _coarse(region, background_sd[0] * level), _white(region, outside(background_sd[1] * level))
    density = (priors.fine_texture * levels.amplitude) ** 2 * correlated_size(fine_length(box.extent))
    of_texture = _white(region, White(density, inside, total=inside))
    # Activity beyond the field of view is blurred into it, and the image holds that in its last voxels.
    border = BORDER_GAIN * (1 - box.smoothed(observation.field, box.blur))
    fine = _white(
        region,
        outside(around.fine_sd),
        White(_ripples(region, priors), interior - around.activity, total=interior, size=1.0),
        White(border**2 * patch, inside * interior + (1 - inside) * around.activity),
    )
    common = backgrounds[0] + backgrounds[1] + _coarse(region, around.coarse_sd) + fine
    # A lattice that errs in the shape errs as much in all that depends on it.
    floor = (priors.sampling_sd * levels.amplitude) ** 2 + jnp.mean(region.aliased() ** 2)

    def with_texture(sd: Array) -> Nuisance:
        whole = common + Covariance(*(sd**2 * each for each in of_texture))
        covariance = whole.probes + observation.noise
        root = jnp.linalg.cholesky(covariance + jnp.diag(floor + ROUNDING * jnp.diag(covariance)))
        cross = solve_triangular(root, whole.cross, lower=True)
        return Nuisance(root, cross, whole.quantities - matmul(cross.T, cross))

    return jax.lax.map(with_texture, stacked(priors.textures).sd), jnp.stack(
        [each.probes for each in backgrounds]
    )


def _ripples(region: Region, priors: Priors) -> Float[Array, "*cells"]:
    """The density of ripples in the surface, each a quarter as large as the patch that one mode moves."""
    scales, density = region.scales, region.surface.density()
    variance = priors.fine_shape * scales.surface_sd**2 + scales.omitted_sd**2
    area = region.box.cell_size * density.sum()
    return jnp.minimum(variance, (MOST_FINE_SHAPE * scales.radius) ** 2) * area / (4 * MODES) * density


def _coarse(region: Region, sd: Float[Array, "*cells"]) -> Covariance:
    """Of a smooth field in the surroundings."""
    box = region.box
    terms = matern_terms((box.cells - box.centre[:, None]) / half_width(box)[:, None])
    averages = region.probes.of_terms(sd * (1 - region.surface.inside()), terms)
    sums = jnp.outer(term_sums(sd * region.surroundings.shell, terms), jnp.array(Quantities(0.0, 0.0, 1.0)))
    return Covariance(matmul(averages.T, averages), matmul(averages.T, sums), matmul(sums.T, sums))


def _white(region: Region, *sources: White) -> Covariance:
    in_image = [jnp.sqrt(each.density) * each.image for each in sources]
    in_sums = [jnp.sqrt(each.density) * jnp.stack(jnp.broadcast_arrays(*each[1:]))[1:] for each in sources]
    return Covariance(
        region.probes.of_white_noise(add_up(image**2 for image in in_image)),
        region.probes(add_up(map(jnp.multiply, in_image, in_sums, strict=True))).T,
        region.box.cell_size * add_up(einsum("a...,b...->ab", sums, sums) for sums in in_sums),
    )
