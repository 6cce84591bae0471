"""A small scene's shared Hessians: one for each neighbourhood and β, made when it is first needed."""

import functools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import ndimage

from margpl.compiling import jit
from margpl.geometry.neighbours import Offset, at_offset, closeness
from margpl.methods.problem import Problem
from margpl.penalties.quadratic import Quadratic, Weights
from margpl.projectors.matrix import MatrixProjector
from margpl.simulation.noise_free import expected_problem
from margpl.simulation.scene import Scene
from margpl.solvers.accelerated import TOLERANCE, solve
from margpl.solvers.likelihood import poisson_likelihood
from margpl.solvers.optimum import Optimum
from margpl.solvers.shared_hessian import DataInformation, SharedHessian
from margpl.sweeps.devices import replicated

MOST_VOXELS = 80**2  # Beyond this, the inverse costs more than a sweep of usual length gains.
MARGIN_VOXELS = 2.5  # How far a strong penalty spreads the object.
COUNTS = 1e5  # Any would do.
ITERATIONS = 3  # The noise-free maximum is only a start.


class SharedHessians:
    def __init__(self, scene: Scene) -> None:
        self.scene, self.get = scene, functools.cache(self._made)

    @functools.cached_property
    def _problem(self) -> Problem:
        return jit(expected_problem)(self.scene, jnp.asarray(COUNTS))._replace(projector=self.scene.projector)

    @functools.cached_property
    def _information(self) -> DataInformation:
        """In and near the object, from the region's outline outwards."""
        scene, inside = self.scene, np.asarray(self.scene.region) > 0.5
        assert isinstance(scene.projector, MatrixProjector)
        is_near = ndimage.distance_transform_edt(np.asarray(scene.activity) == 0) <= MARGIN_VOXELS
        voxels = np.flatnonzero(is_near & (np.asarray(self._problem.start.sensitivity) > 0))
        from_outline = ndimage.distance_transform_edt(inside) + ndimage.distance_transform_edt(~inside)
        voxels = voxels[np.argsort(from_outline.ravel()[voxels], kind="stable")]
        return DataInformation.of(scene.projector, np.asarray(scene.projections), voxels)

    def _made(self, offsets: tuple[Offset, ...], beta: float | None) -> SharedHessian | None:
        """None where there is no dense matrix, or no fixed penalty."""
        if not (
            beta
            and isinstance(self.scene.projector, MatrixProjector)
            and self.scene.region.size <= MOST_VOXELS
        ):
            return None
        problem, uniform = self._problem, Weights(closeness(self.scene.region.shape, offsets), offsets)
        likelihood = poisson_likelihood(problem.counts, problem.projector, problem.additive)
        penalty = Quadratic(_cut_at(uniform, self.scene.region), problem.start.absolute_beta(beta))
        image = solve(likelihood, penalty, problem.start, TOLERANCE, ITERATIONS).image
        noise_free = Optimum(likelihood, penalty, problem.start.sensitivity > 0, image)
        return replicated(
            SharedHessian.of(self._information, noise_free, problem.start.mean_activity, uniform, COUNTS)
        )


@jit
def _cut_at(uniform: Weights, region: Float[Array, "*grid"]) -> Weights:
    inside = region > 0.5
    return uniform.scaled(jnp.stack([inside == at_offset(inside, offset) for offset in uniform.offsets]))
