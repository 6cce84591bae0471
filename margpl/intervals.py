"""From the covariance of the regions' means, backgrounds and volumes to 95% intervals."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from margpl.numerics import Scalar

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
        """A region's mean concentration."""
        return self._interval(0, region, self.values[region], {region: 1})

    def total(self, region: int) -> Interval:
        """A region's mean times its volume."""
        volume = 2 * len(self.values) // 3 + region
        slopes = {region: self.values[volume], volume: self.values[region]}
        return self._interval(1, region, self.values[region] * self.values[volume], slopes)

    def volume(self, region: int) -> Interval:
        """A region's volume, in mL."""
        volume = 2 * len(self.values) // 3 + region
        return self._interval(2, region, self.values[volume], {volume: 1})

    @np.errstate(divide="ignore", invalid="ignore", over="ignore")
    def ratio(self, region: int, reference: int | None = None) -> Interval:
        """A region's mean over another's or, by default, over its own background, with Fieller's limits.

        If the denominator may be zero, the upper limit is infinite.
        """
        xp = _namespace(self)
        pair = xp.array([region, len(self.values) // 3 + region if reference is None else reference])
        (top, bottom), covariances = self.values[pair], self.covariances[:, pair][:, :, pair]
        # A calibration cancels, and so does the scale, which squares twice below and could overflow.
        scale = xp.hypot(top, bottom) + 1e-30
        is_own = np.arange(len(covariances)) != CALIBRATION
        top, bottom, covariances = top / scale, bottom / scale, covariances * is_own[:, None, None] / scale**2
        (tt, tb), (_, bb) = STANDARD_DEVIATIONS**2 * covariances.sum(axis=0)
        # The ratios r at which (top − r bottom)² is within its own bound: a r² − 2 b r + c ≤ 0.
        a, b, c = bottom**2 - bb, top * bottom - tb, top**2 - tt
        root = xp.sqrt(xp.maximum(b**2 - a * c, 0))
        variances = _variances(xp.array([bottom, -top]), covariances)
        low, high = xp.maximum(_divide(c, b + root), 0) * (top > 0), xp.where(a > 0, (b + root) / a, np.inf)
        found = Interval(xp.maximum(top, 0) / bottom, low, high, _shares(variances))
        return self._unless_withheld(found, region, region if reference is None else reference)

    def scaled(self, factor: Scalar, relative_sd: float | None = None) -> Uncertainty:
        """With the activities in other units. The factor's uncertainty, if given, is a new source."""
        xp, is_activity = _namespace(self, factor), np.arange(len(self.values)) < 2 * len(self.values) // 3
        factors = xp.where(is_activity, factor, xp.ones_like(self.values))
        values, covariances = factors * self.values, self.covariances * xp.outer(factors, factors)
        if relative_sd is not None:
            error = relative_sd * values * is_activity
            covariances = xp.pad(covariances, ((0, len(SOURCES) - len(covariances)), (0, 0), (0, 0)))
            is_calibration = np.arange(len(SOURCES)) == CALIBRATION
            covariances = covariances + is_calibration[:, None, None] * xp.outer(error, error)
        limits = None if self.limits is None else xp.concatenate([factor * self.limits[:2], self.limits[2:]])
        return Uncertainty(values, covariances, limits, self.withheld)

    def _interval(self, kind: int, region: int, value: Array, slopes: dict[int, Any]) -> Interval:
        xp, quantities = _namespace(self), np.array(list(slopes))
        gradient = xp.array(list(slopes.values()), self.values.dtype)
        centre, variances = value, _variances(gradient, self.covariances[:, quantities][:, :, quantities])
        if self.limits is not None:  # They hold all the sources but the calibration.
            low, high = self.limits[kind, region]
            within = ((high - low) / (2 * STANDARD_DEVIATIONS)) ** 2 * _shares(variances[:CALIBRATION])
            centre, variances = (low + high) / 2, xp.concatenate([within, variances[CALIBRATION:]])
        reach = STANDARD_DEVIATIONS * xp.sqrt(variances.sum())
        # Activity is not negative.
        found = Interval(value.clip(0), (centre - reach).clip(0), centre.clip(0) + reach, _shares(variances))
        return self._unless_withheld(found, region)

    def _unless_withheld(self, interval: Interval, *regions: int) -> Interval:
        if self.withheld is None:
            return interval
        xp, is_withheld = _namespace(self), self.withheld[np.array(regions)].any()
        low, high = (xp.where(is_withheld, np.nan, limit) for limit in (interval.low, interval.high))
        return interval._replace(low=low, high=high)


def _namespace(*trees: Any) -> Any:
    """NumPy for numbers that are on the host, where each operation of JAX's would be compiled."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)) else np


def _variances(
    slopes: Float[Array, " n"], covariances: Float[Array, "source n n"]
) -> Float[Array, " source"]:
    return (slopes[:, None] * covariances * slopes).sum(axis=(1, 2))


def _divide(top: Array, bottom: Array) -> Array:
    xp = _namespace(top, bottom)
    return xp.where(bottom > 0, top / xp.where(bottom > 0, bottom, 1), 0)


def _shares(variances: Float[Array, " source"]) -> Float[Array, " source"]:
    return _divide(variances.clip(0), variances.clip(0).sum())
