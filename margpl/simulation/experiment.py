"""The experiment function: from a random key and conditions to every method's metrics."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from margpl.boundary.level_set import Boundary
from margpl.boundary.shape import occupancy
from margpl.boundary.spline import DEFAULT_KNOTS, Spline
from margpl.compiling import jit
from margpl.geometry.image import Image, resample
from margpl.methods.method import Method, Prepared
from margpl.methods.problem import Estimate, Options, Problem, SideInformation
from margpl.methods.registering import slid_onto_scan
from margpl.mri.spline_fit.fit import fit_spline
from margpl.numerics import Scalar
from margpl.pytrees import stacked, structure_and_shapes
from margpl.refine.priors import Priors
from margpl.simulation.metrics import (
    Measure,
    Metrics,
    Truth,
    boundary_metrics,
    standard_metrics,
    with_diagnostics,
)
from margpl.simulation.noise import misregistered, noisy_counts, noisy_image, with_shape_error
from margpl.simulation.scene import MRI_BLUR_VOXELS, Scene
from margpl.simulation.variant import Outlining, Variant, method_of, options_of


class Conditions(NamedTuple):
    """An experiment's numbers. They are traced: changing them never compiles again. None leaves a step out.

    Attributes:
        beta: The relative β values at which every method is run. With None, each chooses its own.
        counts: The expected total.
        mri_noise: The MRI's noise over its edge contrast. With None, the boundary starts from the truth.
        boundary_sd: The RMS radial error, in emission voxels, that is drawn and added to the boundary.
        registration_sd: The rigid error that is drawn, in mm along each axis, and half as many degrees.
        overconfidence: How many times smaller than they are the methods take all these errors to be.
        priors: Those of `refined`. Default: its own, but with an exact system model, as `make_scene` has.
    """

    beta: Float[Array, " beta"] | None = None
    counts: Scalar = 1e5
    mri_noise: Scalar | None = None
    boundary_sd: Scalar | None = None
    registration_sd: Scalar | None = None
    overconfidence: Scalar | None = None
    priors: Priors | None = None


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
        boundary = Boundary.exact(nearest_spline(scene, knots))
    else:
        mri = noisy_image(mri_key, Image(resample(scene.anatomy, window), window), conditions.mri_noise)
        half_width = float((window.spacing * window.shape).max()) / 2
        boundary = fit_spline(
            mri, outline.centre, knots=knots, estimator=estimator, largest_radius=half_width
        )
    if conditions.boundary_sd is not None:
        boundary = with_shape_error(
            shape_key, boundary, conditions.boundary_sd * scene.projector.grid.voxel_size
        )
    if conditions.registration_sd is not None:
        boundary = misregistered(rigid_key, boundary, conditions.registration_sd)
    return overconfident(boundary, conditions)


def nearest_spline(scene: Scene, knots: int | None) -> Spline:
    outline = scene.outline
    return Spline.through(outline.centre, outline.radius, knots or DEFAULT_KNOTS[outline.ndim])


def overconfident(boundary: Boundary, conditions: Conditions) -> Boundary:
    if conditions.overconfidence is None:
        return boundary
    return Boundary(boundary.shapes, boundary.factor / conditions.overconfidence)


def simulate_anatomy(
    key: PRNGKeyArray, scene: Scene, conditions: Conditions, boundary: Boundary
) -> Float[Array, "*grid"]:
    """The MRI on the scan's grid, for methods that use it whole. Its region has the errors of `boundary`."""
    grid = scene.projector.grid
    mri = noisy_image(
        jax.random.fold_in(key, 1),
        scene.anatomy,
        0.0 if conditions.mri_noise is None else conditions.mri_noise,
    )
    shares = [
        occupancy(shape.near(grid.points())[0], grid.steps, MRI_BLUR_VOXELS * mri.grid.voxel_size)
        for shape in (boundary.shapes[0], scene.outline)
    ]
    return resample(mri, grid) + shares[0] - shares[1]


def simulate_problem(key: PRNGKeyArray, scene: Scene, conditions: Conditions) -> Problem:
    counts = noisy_counts(key, conditions.counts * scene.projections)
    return Problem.of(counts, scene.projector, conditions.counts * scene.additive)


def outlined(
    key: PRNGKeyArray, scene: Scene, conditions: Conditions, problem: Problem, how: Outlining
) -> tuple[Boundary, Metrics]:
    """The boundary that some methods are given, and its error."""
    if how.is_ideal:
        boundary = Boundary.exact(scene.outline)
    else:
        boundary = simulate_boundary(key, scene, conditions, how.knots, how.estimator)
    if how.registered:
        boundary = slid_onto_scan(problem, boundary)[0]
    is_fitted = conditions.mri_noise is not None and not how.is_ideal
    return boundary, boundary_metrics(boundary, scene, is_fitted, conditions.overconfidence)


def prepared_for(
    key: PRNGKeyArray,
    scene: Scene,
    conditions: Conditions,
    problem: Problem,
    boundary: Boundary,
    variant: Variant,
) -> Prepared:
    method, priors = method_of(variant.method), conditions.priors or Priors().exact_physics()
    anatomy = simulate_anatomy(key, scene, conditions, boundary) if method.needs == "anatomy" else None
    return method.prepare(problem, SideInformation(boundary, anatomy), options_of(variant, priors))


def experiment(
    key: PRNGKeyArray,
    scene: Scene,
    conditions: Conditions,
    methods: Sequence[str | Method | Variant],
    metrics: Measure = standard_metrics,
) -> list[Metrics]:
    """Simulate an MRI and a scan, fit the boundary, reconstruct by each method at each β, and measure.

    It is pure: `jit` and `vmap` it over keys and conditions. All the methods see the same noise, and share
    one fit of the boundary. The result has, for each method, its metrics and diagnostics with a first axis
    for β. They include `boundary_error`, in emission voxels, and `fit_failed`.
    """
    variants = tuple(method if isinstance(method, Variant) else Variant(method) for method in methods)
    beta = None if conditions.beta is None else jnp.atleast_1d(jnp.asarray(conditions.beta, float))
    conditions = jax.tree.map(lambda value: jnp.asarray(value, float), conditions._replace(beta=beta))
    return _experiment(key, scene, conditions, variants, metrics)


def run_experiment(
    key: PRNGKeyArray, scene: Scene, conditions: Conditions, variants: tuple[Variant, ...], metrics: Measure
) -> list[Metrics]:
    scan_key, boundary_key = jax.random.split(key)
    problem, betas = simulate_problem(scan_key, scene, conditions), conditions.beta
    outline = functools.cache(functools.partial(outlined, boundary_key, scene, conditions, problem))
    measure = functools.partial(with_diagnostics, metrics, truth=Truth.of(scene, conditions.counts))

    # Methods that differ only in their weights go through one copy of the solver, which compiles once.
    groups: dict[Any, list[tuple[int, Method, Prepared]]] = defaultdict(list)
    results: list[Metrics] = []
    for index, variant in enumerate(variants):
        method, (boundary, of_boundary) = method_of(variant.method), outline(Outlining.of(variant))
        prepared = prepared_for(boundary_key, scene, conditions, problem, boundary, variant)
        groups[method.solver, method.has_beta, structure_and_shapes(prepared)].append(
            (index, method, prepared)
        )
        results.append(_for_each_beta(of_boundary, betas))

    for group in groups.values():
        indices, (method, *_), members = zip(*group, strict=True)
        measured = _solve_all(method, members, problem, betas, measure)
        for position, index in enumerate(indices):
            results[index] |= {name: values[position] for name, values in measured.items()}
    return results


_experiment = jit(run_experiment, static_argnames=("variants", "metrics"))


def _for_each_beta(metrics: Metrics, betas: Float[Array, " beta"] | None) -> Metrics:
    count = 1 if betas is None else len(betas)
    return {name: jnp.broadcast_to(value, (count, *jnp.shape(value))) for name, value in metrics.items()}


def _solve_all(
    method: Method,
    members: Sequence[Prepared],
    problem: Problem,
    betas: Float[Array, " beta"] | None,
    measure: Callable[[Estimate], Metrics],
) -> dict[str, Float[Array, "member beta ..."]]:
    """One solve at a time: under `vmap`, runs at the same β finish together, and none waits long."""

    def at_each_beta(prepared: Prepared) -> Metrics:
        def run(beta: Array | None) -> Metrics:
            return measure(method.solve(problem, prepared, beta, Options()))

        return (
            jax.lax.map(run, betas)
            if betas is not None and method.has_beta
            else _for_each_beta(run(None), betas)
        )

    return jax.lax.map(at_each_beta, stacked(members))
