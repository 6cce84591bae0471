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
from margpl.boundary.shape import occupancy
from margpl.boundary.spline import DEFAULT_KNOTS, Spline
from margpl.compiling import jit
from margpl.geometry.image import Image, resample
from margpl.methods.problem import Estimate, Options, Problem, SideInformation
from margpl.methods.registering import slid_onto_scan
from margpl.methods.table import Method, Prepared, method_named
from margpl.mri.spline_fit.fit import fit_spline
from margpl.numerics import Scalar
from margpl.penalties.schemes import Scheme
from margpl.pytrees import stacked, structure_and_shapes
from margpl.refine.priors import Priors
from margpl.simulation.noise import misregistered, noisy_counts, noisy_image, with_shape_error
from margpl.simulation.scene import MRI_BLUR_VOXELS, Scene

Metrics = dict[str, Array]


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


@dataclasses.dataclass(frozen=True)
class Variant:
    """A method with its settings. "ideal" is `plugin` at the true boundary. `iterations` is for EM.

    If it is `registered`, its boundary and anatomy are first shifted onto the scan, as by `register_to_scan`,
    unless the method does that itself.
    """

    method: str
    scheme: Scheme | None = None
    knots: int | None = None
    estimator: str = "spline"
    iterations: int | None = None
    registered: bool = False


class Truth(NamedTuple):
    """What an estimate should have found, in its units, and each voxel's share in the true region."""

    activity: Float[Array, "*grid"]
    mean: Float[Array, ""]
    region: Float[Array, "*grid"]

    @staticmethod
    def of(scene: Scene, counts: Scalar) -> "Truth":
        return Truth(counts * scene.activity, counts * scene.true_mean, scene.region)


def standard_metrics(estimate: Estimate, truth: Truth) -> Metrics:
    """The uptake's error over the true mean, and the image's RMSE in the object over its mean activity."""
    assert estimate.uptake is not None
    result, in_object = estimate.reconstruction, truth.activity > 0
    squared_error = jnp.mean((result.image - truth.activity) ** 2, where=in_object)
    metrics = {
        "uptake_error": estimate.uptake.mean[0] / truth.mean - 1,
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
    if conditions.overconfidence is not None:
        boundary = Boundary(boundary.shapes, boundary.factor / conditions.overconfidence)
    return boundary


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
    beta = None if conditions.beta is None else jnp.atleast_1d(jnp.asarray(conditions.beta, float))
    conditions = jax.tree.map(lambda value: jnp.asarray(value, float), conditions._replace(beta=beta))
    return _experiment(key, scene, conditions, variants, metrics)


@functools.partial(jit, static_argnames=("variants", "metrics"))
def _experiment(
    key: PRNGKeyArray,
    scene: Scene,
    conditions: Conditions,
    variants: tuple[Variant, ...],
    metrics: Callable[[Estimate, Truth], Metrics],
) -> list[Metrics]:
    scan_key, boundary_key = jax.random.split(key)
    counts = noisy_counts(scan_key, conditions.counts * scene.projections)
    problem = Problem.of(counts, scene.projector, conditions.counts * scene.additive)
    truth, priors = Truth.of(scene, conditions.counts), conditions.priors or Priors().exact_physics()

    @functools.cache
    def boundary_for(knots: int | None, estimator: str, registered: bool) -> Boundary:
        if registered:
            return slid_onto_scan(problem, boundary_for(knots, estimator, False))[0]
        return simulate_boundary(boundary_key, scene, conditions, knots, estimator)

    # Methods that differ only in their weights go through one copy of the solver, which compiles once.
    groups: dict[Any, list[tuple[int, Method, Prepared]]] = defaultdict(list)
    results: list[Metrics] = []
    for index, variant in enumerate(variants):
        ideal = variant.method == "ideal"
        method = method_named("plugin" if ideal else variant.method)
        registered = variant.registered and not method.measures_itself
        boundary = (
            Boundary.exact(scene.outline)
            if ideal
            else boundary_for(variant.knots, variant.estimator, registered)
        )
        anatomy = (
            simulate_anatomy(boundary_key, scene, conditions, boundary) if method.needs == "anatomy" else None
        )
        prepared, diagnostics = method.prepare(
            problem,
            SideInformation(boundary, anatomy),
            Options(variant.scheme, iterations=variant.iterations, priors=priors),
        )
        groups[method.solver, structure_and_shapes(prepared)].append((index, method, prepared))
        results.append(
            {
                name: jnp.broadcast_to(value, (1 if conditions.beta is None else len(conditions.beta),))
                for name, value in diagnostics.items()
            }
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
    betas: Float[Array, " beta"] | None,
    measure: Callable[[Estimate], Metrics],
) -> dict[str, Float[Array, "member beta ..."]]:
    """One solve at a time: under `vmap`, runs at the same β finish together, and none waits long."""

    def at_each_beta(prepared: Prepared) -> Metrics:
        def run(beta: Array | None) -> Metrics:
            estimate = method.solve(problem, prepared, beta, Options())
            return {
                name: value for name, value in estimate.diagnostics.items() if jnp.ndim(value) == 0
            } | measure(estimate)

        if betas is not None and method.has_beta:
            return jax.lax.map(run, betas)
        count = 1 if betas is None else len(betas)
        return {
            name: jnp.broadcast_to(value, (count, *jnp.shape(value))) for name, value in run(None).items()
        }

    return jax.lax.map(at_each_beta, stacked(members))
