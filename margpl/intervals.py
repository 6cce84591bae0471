"""From the covariance of the regions' means, backgrounds and volumes to 95% intervals."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from margpl.numerics import Scalar, divide, einsum

# "smoothing" is all that the blur hides of the uptake's pattern, in the region and around it.
# The last is there only once an estimate is calibrated.
SOURCES = ("counting", "boundary", "registration", "smoothing", "psf", "additive", "mu", "calibration")
CALIBRATION = SOURCES.index("calibration")
STANDARD_DEVIATIONS = 1.96


class Interval(NamedTuple):
    """An estimate, its 95% limits, and the share of its variance that comes from each of `SOURCES`."""

    value: Float[Array, ""]
    low: Float[Array, ""]
    high: Float[Array, ""]
    shares: Float[Array, " source"]


class Uncertainty(NamedTuple):
    """Each region's mean, then each one's local background, then each one's volume in mL.

    Regions are numbered from 0.

    Attributes:
        limits: The posterior's own for the means, totals and volumes. With None, it is Gaussian.
        withheld: The regions whose limits are NaN, since there is reason to doubt them.
    """

    values: Float[Array, " quantity"]
    covariances: Float[Array, "source quantity quantity"]
    limits: Float[Array, "3 region 2"] | None = None
    withheld: Bool[Array, " region"] | None = None

    def mean(self, region: int) -> Interval:
        return self._interval(0, region, self.values[region], {region: jnp.ones(())})

    def total(self, region: int) -> Interval:
        volume = 2 * len(self.values) // 3 + region
        slopes = {region: self.values[volume], volume: self.values[region]}
        return self._interval(1, region, self.values[region] * self.values[volume], slopes)

    def volume(self, region: int) -> Interval:
        volume = 2 * len(self.values) // 3 + region
        return self._interval(2, region, self.values[volume], {volume: jnp.ones(())})

    def ratio(self, region: int, reference: int | None = None) -> Interval:
        """A region's mean over another's or, by default, over its own background, with Fieller's limits.

        If the denominator may be zero, the upper limit is infinite.
        """
        pair = jnp.array([region, len(self.values) // 3 + region if reference is None else reference])
        (top, bottom), covariances = self.values[pair], self.covariances[:, pair][:, :, pair]
        # A calibration cancels, and so does the scale, which squares twice below and could overflow.
        scale = jnp.hypot(top, bottom) + 1e-30
        is_own = jnp.arange(len(covariances)) != CALIBRATION
        top, bottom, covariances = top / scale, bottom / scale, covariances * is_own[:, None, None] / scale**2
        (tt, tb), (_, bb) = STANDARD_DEVIATIONS**2 * covariances.sum(axis=0)
        # The ratios r at which (top − r bottom)² is within its own bound: a r² − 2 b r + c ≤ 0.
        a, b, c = bottom**2 - bb, top * bottom - tb, top**2 - tt
        root = jnp.sqrt(jnp.maximum(b**2 - a * c, 0))
        slopes = jnp.array([bottom, -top])
        variances = einsum("i,sij,j->s", slopes, covariances, slopes)
        low, high = jnp.maximum(divide(c, b + root), 0) * (top > 0), jnp.where(a > 0, (b + root) / a, jnp.inf)
        found = Interval(jnp.maximum(top, 0) / bottom, low, high, _shares(variances))
        return self._unless_withheld(found, region, region if reference is None else reference)

    def scaled(self, factor: Scalar, relative_sd: float | None = None) -> "Uncertainty":
        """With the activities in other units. The factor's uncertainty, if given, is a new source."""
        is_activity = jnp.arange(len(self.values)) < 2 * len(self.values) // 3
        factors = jnp.where(is_activity, factor, 1)
        values, covariances = factors * self.values, self.covariances * jnp.outer(factors, factors)
        if relative_sd is not None:
            error = relative_sd * values * is_activity
            covariances = jnp.pad(covariances, ((0, len(SOURCES) - len(covariances)), (0, 0), (0, 0)))
            covariances = covariances.at[CALIBRATION].add(jnp.outer(error, error))
        limits = None if self.limits is None else self.limits.at[:2].multiply(factor)
        return Uncertainty(values, covariances, limits, self.withheld)

    def _interval(self, kind: int, region: int, value: Array, slopes: dict[int, Array]) -> Interval:
        gradient = (
            jnp.zeros_like(self.values).at[jnp.array(list(slopes))].set(jnp.stack(list(slopes.values())))
        )
        centre, variances = value, einsum("i,sij,j->s", gradient, self.covariances, gradient)
        if self.limits is not None:  # They hold all the sources but the calibration.
            low, high = self.limits[kind, region]
            within = ((high - low) / (2 * STANDARD_DEVIATIONS)) ** 2 * _shares(variances[:CALIBRATION])
            centre, variances = (low + high) / 2, variances.at[:CALIBRATION].set(within)
        reach = STANDARD_DEVIATIONS * jnp.sqrt(variances.sum())
        # Activity is not negative.
        found = Interval(value.clip(0), (centre - reach).clip(0), centre.clip(0) + reach, _shares(variances))
        return self._unless_withheld(found, region)

    def _unless_withheld(self, interval: Interval, *regions: int) -> Interval:
        if self.withheld is None:
            return interval
        factor = jnp.where(self.withheld[jnp.array(regions)].any(), jnp.nan, 1)
        return interval._replace(low=factor * interval.low, high=factor * interval.high)


def _shares(variances: Float[Array, " source"]) -> Float[Array, " source"]:
    return divide(variances.clip(0), variances.clip(0).sum())
