"""All that decides a run's numbers, the code included."""

import dataclasses
import functools
import hashlib
import json
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from margpl.geometry.image import Image
from margpl.penalties.schemes import Binary, Dilated, Smooth
from margpl.projectors.custom import FunctionProjector
from margpl.projectors.matrix import MatrixProjector
from margpl.projectors.projector import Projector, innermost
from margpl.simulation.experiment import Conditions, run_experiment
from margpl.simulation.phantoms import Phantom
from margpl.simulation.scene import Scene
from margpl.simulation.variant import Variant
from margpl.sweeps.checkpoint import PROBED
from margpl.sweeps.config import Sweep

PROBES = 4
_PACKAGE = Path(__file__).parents[1]
_WITHOUT_NUMBERS = ("cli", "plots", "reports")
_OBJECTS = {"methods", "weights", "metrics", "projector", "phantom", "parameters"}


def _code_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(_PACKAGE.rglob("*.py")):
        if path.relative_to(_PACKAGE).parts[0] not in _WITHOUT_NUMBERS:
            digest.update(path.read_bytes())
    return digest.hexdigest()


# Taken on import, since it is the code as loaded that runs, however the files change afterwards.
_CODE = _code_digest()


def settings_of(config: Sweep) -> dict[str, Any]:
    """As plain values. Of a phantom's files the names are left out, and of the user's objects the content."""
    plain = config.model_dump(mode="json", exclude=_OBJECTS, exclude_none=True)
    phantom = (
        {}
        if isinstance(config.phantom, Phantom)
        else config.phantom.model_dump(exclude=set(Phantom._fields), exclude_none=True)
    )
    objects = {name: repr(getattr(config, name)) for name in _OBJECTS}
    return plain | objects | {"phantom": phantom}


def _phantom_digest(phantom: Phantom) -> str:
    digest = hashlib.sha256()
    for name, part in phantom._asdict().items():
        digest.update(name.encode())
        for values in (part.grid.shape, part.grid.affine, part.values) if isinstance(part, Image) else [part]:
            digest.update(np.asarray(values, np.float32).tobytes())
    return digest.hexdigest()


def shared_by_all(config: Sweep, phantom: Phantom | None) -> dict[str, Any]:
    """What makes it the same study. The user's phantom and projector count by their content."""
    settings = settings_of(config)
    return {name: settings[name] for name in ("seed", "phantom", "scanner")} | {
        "phantom_images": phantom and _phantom_digest(phantom),
        PROBED: config.projector and _probed(config.projector),
        "projector_grid": config.projector and config.projector.grid.affine.round(6).tolist(),
    }


def _probed(projector: Projector) -> list[float]:
    """Sums with random signs, in which no change to its entries averages out."""
    rng = np.random.default_rng(0)
    images = jnp.asarray(rng.random((PROBES, *projector.grid.shape)) ** 8)
    return [
        float(np.sum(np.asarray(projector.forward(x)) * rng.normal(size=projector.data_shape)))
        for x in images
    ]


def has_own_functions(variant: Variant, config: Sweep) -> bool:
    is_plain = all(isinstance(value, bool | int | float | str) for value in variant.parameters.values())
    has_named_scheme = type(variant.scheme) in (type(None), Binary, Dilated, Smooth)
    return not (isinstance(variant.method, str) and is_plain and has_named_scheme) or bool(config.metrics)


def variant_digest(variant: Variant, config: Sweep, scene: Scene) -> str:
    """The user's functions count by the program that they trace to, so with all that they use."""
    if not has_own_functions(variant, config):
        return repr(variant)
    if isinstance(innermost(scene.projector), FunctionProjector):  # Its callbacks are no part of a method.
        grid, shape = scene.projector.grid, scene.projector.data_shape
        matrix: Any = jax.ShapeDtypeStruct(
            (shape[0], np.prod(shape[1:], dtype=int), np.prod(grid.shape)), float
        )
        scene = dataclasses.replace(scene, projector=MatrixProjector(matrix, grid, shape, (0.0,) * grid.ndim))
    conditions = Conditions(jnp.ones(1) if config.beta else None, 1.0, boundary_sd=1.0)
    run = functools.partial(run_experiment, variants=(variant,), metrics=config.measure)
    program, names = jax.make_jaxpr(run, return_shape=True)(jax.random.key(0), scene, conditions)
    if "callback" in (text := str(program)):  # What runs outside JAX may have changed unseen.
        return uuid.uuid4().hex
    digest = hashlib.sha256(f"{text}{jax.tree.structure(names)}{variant.estimator}".encode())
    for values in _constants(program):
        is_key = jax.dtypes.issubdtype(jax.typeof(values).dtype, jax.dtypes.prng_key)
        digest.update(np.asarray(jax.random.key_data(values) if is_key else values).tobytes())
    return digest.hexdigest()


def _constants(part: Any) -> Iterator[Any]:
    """The arrays that a program holds, of which its text shows only the shapes."""
    if isinstance(part, Literal):
        yield part.val
    elif isinstance(part, ClosedJaxpr | Jaxpr):
        yield from getattr(part, "consts", ())
        for equation in part.eqns:
            yield from _constants((*equation.invars, *equation.params.values()))
        yield from _constants(getattr(part, "jaxpr", part).outvars)
    elif isinstance(part, list | tuple):
        for each in part:
            yield from _constants(each)


def series_digest(**decides: Any) -> str:
    """Of these plain values, and of margpl's code and JAX's."""
    code = {"margpl": _CODE, "jax": jax.__version__, "float64": jax.config.read("jax_enable_x64")}
    return hashlib.sha256(json.dumps(decides | code, sort_keys=True).encode()).hexdigest()[:32]
