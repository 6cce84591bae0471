"""What the benchmarks share: their scan, their clocks, and the machine's own limits."""

import functools
import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import margpl as mp
from margpl.numerics import matmul
from margpl.simulation.scene import LOW_ENERGY_COLLIMATOR as COLLIMATOR

FIELD_MM, RADIUS_MM, REPEATS = 565.76, 300.0, 2
_PER_GB = 1e9 if sys.platform == "darwin" else 1e6
# A child's peak memory starts from its parent's, so a small process stands between.
_MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


class SpectJob(NamedTuple):
    """A body with one hot lesion, in a camera of clinical size."""

    geometry: mp.SpectGeometry
    phantom: mp.Phantom

    @staticmethod
    def of(
        size: int, views: int, seed: int, rows: int | None = None, phantom: mp.Phantom | None = None
    ) -> SpectJob:
        geometry = mp.SpectGeometry.circular(views, size, rows or size, FIELD_MM / size, RADIUS_MM)
        return SpectJob(geometry, phantom or mp.Lesion(seed=seed, size=0.06).render(geometry.grid()))

    def projector(self, **options: Any) -> Any:
        return mp.spect_projector(self.geometry, mu=self.phantom.mu, collimator=COLLIMATOR, **options)

    def counts(self, projector: Any, per_bin: float, seed: int) -> np.ndarray:
        expected = np.asarray(projector.forward(self.phantom.activity.values))
        return np.random.default_rng(seed).poisson(expected * per_bin / expected.mean()).astype("f4")

    def save(self, folder: str, **more: Any) -> None:
        """For a peer's script."""
        scan = {
            "angles": self.geometry.angles,
            "radii": self.geometry.radii,
            "voxel_mm": self.geometry.bin_size,
        }
        images = {name: np.asarray(getattr(self.phantom, name).values, "f4") for name in ("activity", "mu")}
        psf = (COLLIMATOR.slope, COLLIMATOR.sigma0)
        np.savez(Path(folder, "job.npz"), psf=psf, repeats=REPEATS, **scan, **images, **more)


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    began = time.perf_counter()
    return jax.block_until_ready(work()), time.perf_counter() - began


def best_time(work: Callable[[], Any], repeats: int = REPEATS) -> float:
    return min(timed(work)[1] for _ in range(repeats))


def time_pair(projector: Any, image: Any) -> dict[str, float]:
    """Forward plus back projection: the first, which compiles, and the best of those after it."""

    def pair() -> Any:
        return projector.adjoint(projector.forward(image))

    return {"first_pair_s": timed(pair)[1], "pair_s": best_time(pair)}


def run_peer(python: Path | None, option: str, script: str, folder: str) -> Any:
    if python is None:
        sys.exit(f"Give {option}: the Python of an environment with that peer.")
    command = [python, Path(__file__).parents[1] / "peers" / script, folder]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])


def beside_peer(name: str, own: dict, peer: dict, projections: Any, folder: str) -> dict[str, Any]:
    theirs = np.load(Path(folder, "peer.npy"))
    return own | {
        "peer": f"{name} {peer['version']}",
        "peer_setup_s": peer["setup_s"],
        "peer_pair_s": peer["pair_s"],
        "ratio": peer["pair_s"] / own["pair_s"],
        "relative_difference": float(np.linalg.norm(projections - theirs) / np.linalg.norm(theirs)),
    }


def time_command(arguments: Sequence[Any], cache: Path, checkout: Path | None = None) -> dict[str, float]:
    """The wall time and the peak memory of a margpl command, with this cache of compiled code.

    With a `checkout`, it is that version's command.
    """
    command = [sys.executable, "-c", _MEASURE, sys.executable, "-m", "margpl", *map(str, arguments)]
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)}
    peak, seconds = timed(lambda: int(subprocess.check_output(command, env=environment, cwd=checkout)))
    return {"seconds": seconds, "peak_gb": peak / _PER_GB}


def peak_gb() -> float:
    """Of this process so far."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _PER_GB


@functools.cache
def machine_limits() -> dict[str, float]:
    """The rates of a large matrix product and of reading a large array."""
    square, long = jnp.ones((2048, 2048)), jnp.ones((2**13, 2**14))
    product, total = jax.jit(lambda a: matmul(a, a)), jax.jit(lambda a: matmul(a, a[0]))
    return {
        "gflop_per_s": 2 * 2048**3 / best_time(lambda: product(square), 4) / 1e9,
        "gb_per_s": long.nbytes / best_time(lambda: total(long), 4) / 1e9,
    }


def floors(operations: float, read: Any) -> dict[str, float]:
    """The least time for this much arithmetic, and for reading these arrays once each way."""
    limits, size = machine_limits(), sum(leaf.nbytes for leaf in jax.tree.leaves(read))
    return limits | {
        "arithmetic_floor_s": operations / limits["gflop_per_s"] / 1e9,
        "memory_floor_s": 2 * size / limits["gb_per_s"] / 1e9,
    }
