"""One system model whose views are shared out among several devices."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float

from margpl.projectors.projector import Projector, Views, Wrapper, jit_anywhere, or_all
from margpl.pytrees import pytree, static

WHOLE, SPLIT = PartitionSpec(), PartitionSpec("views")


@pytree
class SpreadProjector(Wrapper):
    """Each device holds the whole model and image, and projects its share of the views asked for."""

    mesh: Mesh = static()

    @jit_anywhere
    def forward(self, image: Float[Array, "*grid"], views: Views | None = None) -> Float[Array, "view *bins"]:
        def project(projector: Projector, image: Array, own: Views) -> Array:
            return jax.lax.all_gather(projector.forward(image, own), "views", tiled=True)

        views = or_all(views, self)
        return self._on_each(project, WHOLE)(self.projector, image, self._padded(views))[: len(views)]

    @jit_anywhere
    def adjoint(self, data: Float[Array, "view *bins"], views: Views | None = None) -> Float[Array, "*grid"]:
        def back_project(projector: Projector, own_data: Array, own: Views) -> Array:
            return jax.lax.psum(projector.adjoint(own_data, own), "views")

        padded = map(self._padded, (data, or_all(views, self)))
        return self._on_each(back_project, SPLIT)(self.projector, *padded)

    def _on_each(self, function: Callable[..., Array], values: PartitionSpec) -> Callable[..., Array]:
        specs = (WHOLE, values, SPLIT)
        return jax.shard_map(function, mesh=self.mesh, in_specs=specs, out_specs=WHOLE, check_vma=False)

    def _padded(self, values: Array) -> Array:
        return jnp.pad(values, [(0, -len(values) % self.mesh.size), *[(0, 0)] * (values.ndim - 1)])


def spread_over_devices(projector: Projector) -> Projector:
    """Share the work of each projection among this process's devices. With one, nothing changes."""
    if jax.local_device_count() == 1:
        return projector
    mesh = Mesh(np.array(jax.local_devices()), ("views",))
    return SpreadProjector(jax.device_put(projector, NamedSharding(mesh, WHOLE)), mesh)
