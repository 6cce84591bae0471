"""From the covariance of the regions' means, backgrounds and volumes to 95% intervals."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from margpl.numerics import Scalar, divide, einsum

SOURCES = (
    "counting",
    "boundary",
    "registration",
    "smoothing",
    "calibration",
)  # The last only once calibrated.
STANDARD_DEVIATIONS = 1.96


class Interval(NamedTuple):
    """An estimate, its 95% limits, and the share of its variance that comes from each of `SOURCES`."""

    value: Float[Array, ""]
    low: Float[Array, ""]
    high: Float[Array, ""]
    shares: Float[Array, " source"]


class Uncertainty(NamedTuple):
    """A Gaussian over each region's mean, then each one's local background, then each one's volume in mL.

    Regions are numbered from 0.
    """

    values: Float[Array, " quantity"]
    covariances: Float[Array, "source quantity quantity"]

    def mean(self, region: int) -> Interval:
        return self._interval(self.values[region], {region: jnp.ones(())})

    def total(self, region: int) -> Interval:
        volume = 2 * len(self.values) // 3 + region
        slopes = {region: self.values[volume], volume: self.values[region]}
        return self._interval(self.values[region] * self.values[volume], slopes)

    def ratio(self, region: int, reference: int | None = None) -> Interval:
        """A region's mean over another's or, by default, over its own background, with Fieller's limits.

        If the denominator may be zero, the upper limit is infinite.
        """
        pair = jnp.array([region, len(self.values) // 3 + region if reference is None else reference])
        (top, bottom), covariances = self.values[pair], self.covariances[:, pair][:, :, pair]
        # A calibration cancels, and so does the scale, which squares twice below and could overflow.
        scale = jnp.hypot(top, bottom) + 1e-30
        is_own = jnp.arange(len(covariances)) != SOURCES.index("calibration")
        top, bottom, covariances = top / scale, bottom / scale, covariances * is_own[:, None, None] / scale**2
        (tt, tb), (_, bb) = STANDARD_DEVIATIONS**2 * covariances.sum(axis=0)
        # The ratios r at which (top − r bottom)² is within its own bound: a r² − 2 b r + c ≤ 0.
        a, b, c = bottom**2 - bb, top * bottom - tb, top**2 - tt
        root = jnp.sqrt(jnp.maximum(b**2 - a * c, 0))
        slopes = jnp.array([bottom, -top])
        variances = einsum("i,sij,j->s", slopes, covariances, slopes)
        low, high = jnp.maximum(divide(c, b + root), 0) * (top > 0), jnp.where(a > 0, (b + root) / a, jnp.inf)
        return Interval(jnp.maximum(top, 0) / bottom, low, high, divide(variances, variances.sum()))

    def scaled(self, factor: Scalar, relative_sd: float | None = None) -> "Uncertainty":
        """With the activities in other units. The factor's uncertainty, if given, is a new source."""
        is_activity = jnp.arange(len(self.values)) < 2 * len(self.values) // 3
        factors = jnp.where(is_activity, factor, 1)
        values, covariances = factors * self.values, self.covariances * jnp.outer(factors, factors)
        if relative_sd is None:
            return Uncertainty(values, covariances)
        error = relative_sd * values * is_activity
        return Uncertainty(values, jnp.concatenate([covariances, jnp.outer(error, error)[None]]))

    def _interval(self, value: Array, slopes: dict[int, Array]) -> Interval:
        gradient = (
            jnp.zeros_like(self.values).at[jnp.array(list(slopes))].set(jnp.stack(list(slopes.values())))
        )
        variances = einsum("i,sij,j->s", gradient, self.covariances, gradient)
        reach = STANDARD_DEVIATIONS * jnp.sqrt(variances.sum())
        estimate = jnp.maximum(value, 0)  # Activity is not negative.
        return Interval(
            estimate, jnp.maximum(value - reach, 0), estimate + reach, divide(variances, variances.sum())
        )
