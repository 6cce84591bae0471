"""What is measured of a simulated run."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from margpl.boundary.level_set import Boundary
from margpl.methods.problem import Estimate
from margpl.numerics import Scalar
from margpl.simulation.scene import Scene

Metrics = dict[str, Array]
FAILED_SDS = 3


class Truth(NamedTuple):
    """What an estimate should have found, in its units.

    Attributes:
        region: Each voxel's share in the true region.
        gauge: Σ gauge × image is an image's uptake, as it is read in the true region.
    """

    activity: Float[Array, "*grid"]
    mean: Float[Array, ""]
    region: Float[Array, "*grid"]
    gauge: Float[Array, "*grid"]

    @staticmethod
    def of(scene: Scene, counts: Scalar) -> Truth:
        return Truth(counts * scene.activity, counts * scene.true_mean, scene.region, scene.gauge)


Measure = Callable[[Estimate, Truth], Metrics]


def standard_metrics(estimate: Estimate, truth: Truth) -> Metrics:
    """The uptake's error over the true mean, and the image's RMSE in the object over its mean activity.

    `uptake_error` is read in the estimated region, and `true_region_error` in the true one.
    """
    assert estimate.uptake is not None
    result, in_object = estimate.reconstruction, truth.activity > 0
    squared_error = jnp.mean((result.image - truth.activity) ** 2, where=in_object)
    metrics = {
        "uptake_error": estimate.uptake.mean[0] / truth.mean - 1,
        "true_region_error": jnp.sum(truth.gauge * result.image) / truth.mean - 1,
        "image_error": jnp.sqrt(squared_error) / jnp.mean(truth.activity, where=in_object),
        "converged": result.converged,
        "passes": result.passes,
    }
    if estimate.beta is not None:
        metrics["beta_used"] = estimate.beta
    if estimate.uncertainty is not None:
        interval = estimate.uncertainty.mean(0)
        metrics["coverage"] = (interval.low <= truth.mean) & (truth.mean <= interval.high)
        metrics["half_width"] = (interval.high - interval.low) / 2 / truth.mean
    return metrics


def with_diagnostics(measure: Measure, estimate: Estimate, truth: Truth) -> Metrics:
    return {name: x for name, x in estimate.diagnostics.items() if jnp.ndim(x) == 0} | measure(
        estimate, truth
    )


def boundary_metrics(
    boundary: Boundary, scene: Scene, is_fitted: bool, overconfidence: Scalar | None
) -> Metrics:
    """Its RMS distance from the true outline, in emission voxels.

    A fit has failed if that is over an MRI voxel and over three times what the posterior allows.
    """
    level_set = boundary.at(scene.outline.outline())
    error, allowed = (jnp.sqrt(jnp.mean(each**2)) for each in (level_set.mean, level_set.sd))
    allowed *= FAILED_SDS * (1 if overconfidence is None else overconfidence)
    return {
        "boundary_error": error / scene.projector.grid.voxel_size,
        "fit_failed": is_fitted & ~(error <= jnp.maximum(allowed, scene.anatomy.grid.voxel_size)),
    }
