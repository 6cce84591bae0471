"""All that a region's `Parameters` leave unexplained, as one Gaussian over its probes and quantities."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from margpl.numerics import matmul
from margpl.refine.fields import matern_terms, term_sums
from margpl.refine.model import Region, surface_density
from margpl.refine.priors import Priors
from margpl.refine.shapes import MODES
from margpl.refine.surroundings import correlated_size, fine_length, half_width

FAINTEST = 0.002  # Surroundings count as at least this share of the region's activity.
MOST_FINE_SHAPE = 0.1  # In radii. However vague a boundary is, anatomy is no rougher than this.


class Covariance(NamedTuple):
    """Among the probes, between them and the `Quantities`, and among those."""

    probes: Float[Array, "probe probe"]
    cross: Float[Array, "probe quantity"]
    quantities: Float[Array, "quantity quantity"]

    def __add__(self, other: "Covariance") -> "Covariance":  # type: ignore[override]
        return Covariance(*(a + b for a, b in zip(self, other, strict=True)))


class Nuisance(NamedTuple):
    """The whole covariance, whitened.

    Attributes:
        root: The Cholesky factor of the probes' covariance.
        cross: The whitened probes' covariance with the quantities.
        remainder: The quantities' covariance, given the probes.
        backgrounds: The coarse and the fine unevenness of the surroundings' own share of the probes'.
    """

    root: Float[Array, "probe probe"]
    cross: Float[Array, "probe quantity"]
    remainder: Float[Array, "quantity quantity"]
    backgrounds: Float[Array, "2 probe probe"]

    def whitened(self, averages: Float[Array, "column probe"]) -> Float[Array, "column probe"]:
        return solve_triangular(self.root, averages.T, lower=True).T

    def weights(self, whitened: Float[Array, "column probe"]) -> Float[Array, "column probe"]:
        """The weights of the probes that act as these do on the whitened ones."""
        return solve_triangular(self.root, whitened.T, lower=True, trans=1).T


def nuisance_of(
    region: Region,
    amplitude: Float[Array, ""],
    texture_sd: Float[Array, ""],
    background_sd: Float[Array, "2"],
    priors: Priors,
) -> Nuisance:
    box, probes, around, scales = region.box, region.probes, region.surroundings, region.scales
    distance, cell = region.surface.distance, box.cell_size
    inside, none = region.inside(distance), jnp.zeros_like(distance)
    outside, shell = 1 - inside, around.shell / cell
    terms = matern_terms((box.cells - box.centre[:, None]) / half_width(box)[:, None])

    def coarse(sd: Array) -> Covariance:
        averages = probes.of_terms(sd * outside, terms)
        quantities = jnp.outer(term_sums(sd * around.shell, terms), jnp.array([0, 0, 1.0]))
        return Covariance(
            matmul(averages.T, averages), matmul(averages.T, quantities), matmul(quantities.T, quantities)
        )

    def white(*sources: tuple[Array, Array, list[Array]]) -> Covariance:
        """Each has a density, and weights in the image and in the quantities' integrals."""
        cross = sum(density * image * jnp.stack(weights) for density, image, weights in sources)
        flat = [(jnp.sqrt(density) * jnp.stack(weights)).reshape(3, -1) for density, _, weights in sources]
        among = probes.of_white_noise(sum(density * image**2 for density, image, _ in sources))
        return Covariance(among, probes(cross).T, cell * sum(matmul(each, each.T) for each in flat))

    def around_region(sd: Array) -> tuple[Array, Array, list[Array]]:
        return sd**2 * correlated_size(fine_length(half_width(box))), outside, [none, none, shell]

    level = jnp.maximum(around.activity, around.level).clip(0) + FAINTEST * amplitude
    backgrounds = coarse(background_sd[0] * level), white(around_region(background_sd[1] * level))
    texture = (priors.fine_texture * texture_sd * amplitude) ** 2 * correlated_size(fine_length(box.extent))
    # Ripples in the surface, each a quarter as large as the patch that one mode moves.
    density, interior = (
        surface_density(distance, region.surface),
        region.activities(region.activity, distance)[0],
    )
    ripple = jnp.minimum(
        priors.fine_shape * scales.surface_sd**2 + scales.omitted_sd**2,
        (MOST_FINE_SHAPE * scales.radius) ** 2,
    )
    ripples = ripple * cell * density.sum() / (4 * MODES) * density
    whole = (
        backgrounds[0]
        + backgrounds[1]
        + coarse(around.coarse_sd)
        + white(
            around_region(around.fine_sd),
            (texture + none, inside, [inside, none, none]),
            (ripples, interior - around.activity, [interior, none + 1, none]),
        )
    )
    covariance = whole.probes + probes.observation.noise
    floor = (priors.sampling_sd * amplitude) ** 2 + 1e-5 * jnp.diag(covariance)
    root = jnp.linalg.cholesky(covariance + jnp.diag(floor))
    cross = solve_triangular(root, whole.cross, lower=True)
    return Nuisance(
        root, cross, whole.quantities - matmul(cross.T, cross), jnp.stack([b.probes for b in backgrounds])
    )
