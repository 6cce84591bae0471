"""Running one batch on each device, of this process and of any others joined by `jax.distributed`."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from margpl.compiling import jit
from margpl.errors import InputError
from margpl.simulation.scene import Scene

# On a CPU, larger batches than these gain nothing.
CPU_BYTES, CPU_RUNS = 2**29, 100
ACCELERATOR_RUNS = 1000
RUNS = "runs"  # The name of the devices' axis.


def batch_size(scene: Scene, knots: int, runs: int, batches: int = 4) -> int:
    """How many runs a device takes at once. It does not depend on how many devices there are."""
    grid, window = scene.projector.grid, scene.anatomy_window
    floats = math.prod(grid.shape) * (60 + 4 * knots) + 8 * math.prod(scene.projector.data_shape)
    floats += math.prod(window.shape) * knots * (grid.ndim + 6)
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    budget, most = (memory // 4, ACCELERATOR_RUNS) if memory else (CPU_BYTES, CPU_RUNS)
    # At least so many batches, if there are enough runs, so that devices can share them and little is lost.
    size = max(1, min(budget // (4 * floats), most, max(math.ceil(runs / batches), 4)))
    return math.ceil(runs / math.ceil(runs / size)) if runs else size


def _sharding(*axes: str) -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.devices()), (RUNS,)), PartitionSpec(*axes))


def _placed[T](tree: T, sharding: NamedSharding) -> T:
    def one(leaf: Any) -> jax.Array:
        array = np.asarray(leaf)
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    return jax.tree.map(one, tree)


def replicated[T](tree: T) -> T:
    """With a copy on each device. Every process must give the same values."""
    return _placed(tree, _sharding())


def shared_out[T](runs: T) -> T:
    """With the first axis split evenly between the devices."""
    return _placed(runs, _sharding(RUNS))


def gathered(runs: Any) -> Any:
    """As NumPy arrays, whole, in every process."""
    return (
        jax.device_get(runs)
        if jax.process_count() == 1
        else multihost_utils.process_allgather(runs, tiled=True)
    )


def on_every_device[T](function: Callable[[Any, Any], T]) -> Callable[[Any, Any], T]:
    """`function(shared, run)`, for what is `replicated` and for arrays of runs that are `shared_out`.

    Devices do not talk on the way, so none waits for another's slowest solve.
    """
    mesh, whole, split = _sharding().mesh, PartitionSpec(), PartitionSpec(RUNS)
    batched = jax.vmap(function, in_axes=(None, 0))
    return jit(jax.shard_map(batched, mesh=mesh, in_specs=(whole, split), out_specs=split, check_vma=False))


def from_leader(values: np.ndarray) -> np.ndarray:
    """The first process's values. Only it reads and writes files, so no shared disk is needed."""
    return values if jax.process_count() == 1 else np.asarray(multihost_utils.broadcast_one_to_all(values))


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
    """If the first process fails in this block, so do the others, which would otherwise wait for it."""
    failed = True
    try:
        yield
        failed = False
    finally:
        leader_failed = from_leader(np.array(failed))
    if leader_failed:
        raise InputError("The first process could not begin the sweep: see its message.")
