"""Fit the probabilities and trusts in `Priors` to simulated patients, and find what an oracle would reach.

Each study is run once. Its components' evidence and estimates hardly depend on those numbers, so only their
weights are fitted.
"""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from scipy import optimize, special

import margpl as mp
from experiments.common import Run
from experiments.validation.study import cache_of
from experiments.validation.study.cases import DEVELOPMENT_SEED, REFERENCE, draw_case
from margpl.refine.patterns import Evidence
from margpl.refine.plan import Plan
from margpl.refine.result import refine
from margpl.simulation.population.kinds import FURTHER, TUNING
from margpl.solvers.accelerated import MOST_ITERATIONS
from margpl.solvers.evidence import FIRST_BETA
from margpl.solvers.likelihood import poisson_likelihood

GROUPS = (*TUNING, *FURTHER, REFERENCE)
STUDIES_OF_EACH = 16
FITTED = ("textures", "profiles", "halos")  # The motions' probabilities are judged, and stay.
OUTLIER_DENSITY = np.exp(-8)  # So that no single study decides.
# Beyond the log score, it costs this much if a kind misses more often than this. A miss is made smooth.
MISS_COST, MOST_MISSES, MISS_SOFTNESS = 100.0, 0.07, 0.2
# It also costs if the reference lesion's posterior has more than this share beyond this half-width.
MOST_BEYOND, HALF_WIDTH = 0.04, 0.095


class Studies(NamedTuple):
    """Errors and σ are [study, mean or total, component], over the truth or a cold region's background."""

    evidence: Evidence
    errors: np.ndarray
    sds: np.ndarray


def record(group: str, number: int, path: Path) -> None:
    study = (
        draw_case(DEVELOPMENT_SEED, group, number)
        if group == REFERENCE
        else mp.draw_study(DEVELOPMENT_SEED, number, group)
    )
    problem, priors = study.problem(), mp.Priors().for_scatter(False)
    projector, start = problem.projector, problem.start
    found = refine(
        poisson_likelihood(problem.counts, projector, problem.additive),
        start,
        Plan.of(study.boundary(), projector.grid, projector.excess_blur, priors),
        start.absolute_beta(FIRST_BETA),
        choose_beta=True,
        max_iterations=MOST_ITERATIONS,
        progress=None,
    ).posteriors[0]
    per_mean = np.array([[1], [1000 * study.true_volume_ml]])
    means, sds = (np.reshape(each[:2], (2, -1)) / per_mean for each in found.marginals[1:])
    unit = max(study.true_mean, study.background)
    np.savez(path, *found.evidence, (means - study.true_mean) / unit, sds / unit)


def with_logits(logits: dict[str, jax.Array]) -> mp.Priors:
    usual = mp.Priors()
    kinds = {
        name: [
            kind._replace(probability=p)
            for kind, p in zip(getattr(usual, name), jax.nn.softmax(logits[name]), strict=True)
        ]
        for name in FITTED
    }
    trusts = zip(kinds["textures"], jax.nn.sigmoid(logits["trust"]), strict=True)
    kinds["textures"] = [kind._replace(trust=trust) for kind, trust in trusts]
    return dataclasses.replace(usual, even=jax.nn.sigmoid(logits["even"]), **kinds)


def weights_of(studies: Studies, priors: mp.Priors) -> jax.Array:
    logs = jax.vmap(lambda evidence: evidence.log_weights(priors))(studies.evidence)
    return jnp.exp(logs).reshape(len(logs), -1)


def averaged(weights: jax.Array, values: np.ndarray) -> jax.Array:
    return jnp.einsum("sc,sqc->sq", weights, values)


def best_priors(studies: Studies, loss: Callable[[jax.Array], jax.Array], prior_weight: float) -> mp.Priors:
    """Those whose weights have the least loss, with N(0, 1 / `prior_weight`) for each logit."""
    usual = mp.Priors()
    logits = {name: jnp.zeros(len(getattr(usual, name))) for name in FITTED}
    start, unravel = ravel_pytree(logits | {"trust": jnp.zeros(len(usual.textures)), "even": jnp.zeros(())})

    @jax.jit
    @jax.value_and_grad
    def objective(flat: jax.Array, studies: Studies) -> jax.Array:
        return loss(weights_of(studies, with_logits(unravel(flat)))) + prior_weight * jnp.sum(flat**2) / 2

    def on_host(flat: np.ndarray) -> list[np.ndarray]:
        return [np.asarray(each, float) for each in objective(flat.astype("f4"), studies)]

    found = optimize.minimize(on_host, start - 1, jac=True, method="L-BFGS-B", options={"maxiter": 60})
    return with_logits(unravel(found.x.astype("f4")))


def calibrated(studies: Studies, groups: np.ndarray) -> mp.Priors:
    scores, is_reference = studies.errors / studies.sds, groups == REFERENCE
    densities, below = np.exp(-(scores**2) / 2) / studies.sds, special.ndtr(-scores)
    members = np.array([groups == kind for kind in GROUPS[:-1]])
    errors, sds = studies.errors[is_reference], studies.sds[is_reference]

    def loss(weights: jax.Array) -> jax.Array:
        log_score = -jnp.log(averaged(weights, densities) + OUTLIER_DENSITY).sum(axis=1).mean()
        z = np.sqrt(2) * jax.lax.erf_inv(2 * averaged(weights, below).clip(1e-5, 1 - 1e-5) - 1)
        misses = (
            members / members.sum(axis=1, keepdims=True) @ jax.nn.sigmoid((jnp.abs(z) - 1.96) / MISS_SOFTNESS)
        )
        off = errors - averaged(weights[is_reference], errors)[..., None]
        tails = sum(jax.scipy.special.ndtr((side * off - HALF_WIDTH) / sds) for side in (-1, 1))
        too_wide = jnp.log(averaged(weights[is_reference], tails) / MOST_BEYOND).mean(axis=0).clip(0)
        return log_score + MISS_COST * jnp.mean((misses - MOST_MISSES).clip(0) ** 2) + jnp.sum(too_wide**2)

    return best_priors(studies, loss, prior_weight=0.25 / len(groups))


def oracle_errors(studies: Studies) -> np.ndarray:
    """The RMS errors of mean and total, each with the priors that suit these very studies best."""

    def rms(weights: jax.Array) -> jax.Array:
        return jnp.sqrt(jnp.mean(averaged(weights, studies.errors) ** 2, axis=0))

    best = (best_priors(studies, lambda w, q=q: jnp.log(rms(w)[q]), 1e-4) for q in range(2))
    return np.array([rms(weights_of(studies, priors))[q] for q, priors in enumerate(best)])


def main(run: Run) -> None:
    folder, (index, processes) = cache_of(run) / "priors", run.share
    folder.mkdir(parents=True, exist_ok=True)
    groups = np.tile(GROUPS, run.size(STUDIES_OF_EACH, 1))
    paths = [folder / f"{number}.npz" for number in range(len(groups))]
    for number in range(index - 1, len(groups), processes):
        if not paths[number].exists():
            record(str(groups[number]), number, paths[number])
    if processes > 1:  # A last run in one process fits them all.
        return
    *evidence, errors, sds = (
        np.stack(each).astype("f4") for each in zip(*(np.load(path).values() for path in paths), strict=True)
    )
    studies = Studies(Evidence(*evidence), errors, sds)
    priors = jax.tree.map(float, calibrated(studies, groups))
    rows = [{"prior": "even", "probability": priors.even}]
    for name in FITTED:
        for number, kind in enumerate(getattr(priors, name)):
            rows.append(
                {
                    "prior": f"{name} {number}",
                    "probability": kind.probability,
                    "trust": getattr(kind, "trust", None),
                }
            )
    run.table("priors", rows)

    fitted, rows = np.asarray(averaged(weights_of(studies, priors), errors)), []
    for kind in TUNING:
        own = jax.tree.map(lambda each, kind=kind: each[groups == kind], studies)
        figures = *np.sqrt(np.mean(fitted[groups == kind] ** 2, axis=0)), *oracle_errors(own)
        names = ("mean_rmse", "total_rmse", "oracle_mean_rmse", "oracle_total_rmse")
        rows.append({"kind": kind} | dict(zip(names, figures, strict=True)))
    run.table("priors_oracle", rows)
