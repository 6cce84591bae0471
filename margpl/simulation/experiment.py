"""The experiment function: from a random key and conditions to every method's metrics."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from margpl.boundary.level_set import Boundary
from margpl.boundary.spline import DEFAULT_KNOTS, Spline
from margpl.geometry.image import Image
from margpl.methods.problem import Estimate, Options, Problem
from margpl.methods.table import Method, Prepared, method_named
from margpl.mri.posterior import fit_boundary
from margpl.numerics import Scalar
from margpl.penalties.schemes import Scheme
from margpl.simulation.noise import misregistered, noisy_counts, noisy_image, with_shape_error
from margpl.simulation.scene import Scene

Metrics = dict[str, Array]


class Conditions(NamedTuple):
    """An experiment's numbers. They are traced: changing them never compiles again. None leaves a step out.

    Attributes:
        beta: The relative β values at which every method is run.
        counts: The expected total.
        mri_noise: The MRI's noise over its edge contrast. With None, the boundary starts from the truth.
        boundary_sd: The RMS radial error, in emission voxels, that is drawn and added to the boundary.
        registration_sd: The rigid error that is drawn, in mm along each axis, and half as many degrees.
    """

    beta: Float[Array, " beta"]
    counts: Scalar = 1e5
    mri_noise: Scalar | None = None
    boundary_sd: Scalar | None = None
    registration_sd: Scalar | None = None


@dataclasses.dataclass(frozen=True)
class Variant:
    """A method with its settings. The method "ideal" is `plugin` at the true boundary."""

    method: str
    scheme: Scheme | None = None
    knots: int | None = None
    estimator: str = "spline"


class Truth(NamedTuple):
    """What an estimate should have found, in its units."""

    activity: Float[Array, "*grid"]
    mean: Float[Array, ""]


def standard_metrics(estimate: Estimate, truth: Truth) -> Metrics:
    """The uptake's error over the true mean, and the image's RMSE in the object over its mean activity."""
    assert estimate.uptake is not None
    result, in_object = estimate.reconstruction, truth.activity > 0
    squared_error = jnp.mean((result.image - truth.activity) ** 2, where=in_object)
    return {
        "uptake_error": estimate.uptake.mean[0] / truth.mean - 1,
        "image_error": jnp.sqrt(squared_error) / jnp.mean(truth.activity, where=in_object),
        "converged": result.converged,
        "passes": result.passes,
    }


def simulate_boundary(
    key: PRNGKeyArray,
    scene: Scene,
    conditions: Conditions,
    knots: int | None = None,
    estimator: str = "spline",
) -> Boundary:
    """The posterior that a method is given. It allows for each error at the size at which that is drawn."""
    mri_key, shape_key, rigid_key = jax.random.split(key, 3)
    outline, window = scene.outline, scene.anatomy_window
    if conditions.mri_noise is None:
        boundary = Boundary.exact(
            Spline.through(outline.centre, outline.radius, knots or DEFAULT_KNOTS[outline.ndim])
        )
    else:
        mri = noisy_image(mri_key, Image(window.cut(scene.anatomy.values), window.grid), conditions.mri_noise)
        half_width = float((window.grid.spacing * window.grid.shape).max()) / 2
        boundary = fit_boundary(
            mri, outline.centre, knots=knots, estimator=estimator, largest_radius=half_width
        )
    if conditions.boundary_sd is not None:
        boundary = with_shape_error(
            shape_key, boundary, conditions.boundary_sd * scene.projector.grid.voxel_size
        )
    if conditions.registration_sd is not None:
        boundary = misregistered(rigid_key, boundary, conditions.registration_sd)
    return boundary


def experiment(
    key: PRNGKeyArray,
    scene: Scene,
    conditions: Conditions,
    methods: Sequence[str | Variant],
    metrics: Callable[[Estimate, Truth], Metrics] = standard_metrics,
) -> list[Metrics]:
    """Simulate an MRI and a scan, fit the boundary, reconstruct by each method at each β, and measure.

    It is pure: `jit` and `vmap` it over keys and conditions. All the methods see the same noise, and share
    one fit of the boundary. The result has, for each method, its metrics and diagnostics with a first axis
    for β.
    """
    variants = tuple(Variant(method) if isinstance(method, str) else method for method in methods)
    return _experiment(
        key,
        scene,
        conditions._replace(beta=jnp.atleast_1d(jnp.asarray(conditions.beta, float))),
        variants,
        metrics,
    )


@functools.partial(jax.jit, static_argnames=("variants", "metrics"))
def _experiment(
    key: PRNGKeyArray,
    scene: Scene,
    conditions: Conditions,
    variants: tuple[Variant, ...],
    metrics: Callable[[Estimate, Truth], Metrics],
) -> list[Metrics]:
    scan_key, boundary_key = jax.random.split(key)
    problem = Problem.of(noisy_counts(scan_key, conditions.counts * scene.projections), scene.projector)
    truth = Truth(conditions.counts * scene.activity, conditions.counts * scene.true_mean)
    boundary_for = functools.cache(functools.partial(simulate_boundary, boundary_key, scene, conditions))

    # Methods that differ only in their weights go through one copy of the solver, which compiles once.
    groups: dict[Any, list[tuple[int, Method, Prepared]]] = defaultdict(list)
    results: list[Metrics] = []
    for index, variant in enumerate(variants):
        ideal = variant.method == "ideal"
        method = method_named("plugin" if ideal else variant.method)
        boundary = Boundary.exact(scene.outline) if ideal else boundary_for(variant.knots, variant.estimator)
        prepared, diagnostics = method.prepare(boundary, scene.projector.grid, Options(variant.scheme))
        shapes = tuple(jnp.shape(leaf) for leaf in jax.tree.leaves(prepared))
        groups[method.solver, jax.tree.structure(prepared), shapes].append((index, method, prepared))
        results.append(
            {name: jnp.broadcast_to(value, conditions.beta.shape) for name, value in diagnostics.items()}
        )

    for group in groups.values():
        indices, (method, *_), members = zip(*group, strict=True)
        measured = _solve_all(method, members, problem, conditions.beta, lambda found: metrics(found, truth))
        for position, index in enumerate(indices):
            results[index] |= {name: values[position] for name, values in measured.items()}
    return results


def _solve_all(
    method: Method,
    members: Sequence[Prepared],
    problem: Problem,
    betas: Float[Array, " beta"],
    measure: Callable[[Estimate], Metrics],
) -> dict[str, Float[Array, "member beta ..."]]:
    """One solve at a time: under `vmap`, runs at the same β finish together, and none waits long."""

    def at_each_beta(prepared: Prepared) -> Metrics:
        def run(beta: Array) -> Metrics:
            estimate = method.solve(problem, prepared, beta, Options())
            return estimate.diagnostics | measure(estimate)

        measured = jax.lax.map(run, betas if method.has_beta else betas[:1])
        return {
            name: jnp.broadcast_to(value, (len(betas), *value.shape[1:])) for name, value in measured.items()
        }

    return jax.lax.map(at_each_beta, jax.tree.map(lambda *leaves: jnp.stack(leaves), *members))
