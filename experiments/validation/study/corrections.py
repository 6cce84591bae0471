"""The partial-volume corrections on one study, and the true image as a check of the yardstick."""

import jax.numpy as jnp

import margpl as mp
from experiments.validation.study.cases import scored
from margpl.methods.partial_volume import ITERATIONS, Drawn, unmixed
from margpl.rivals.transfer_matrix import voxelwise_correction
from margpl.rivals.wide_volume import wide_volume_means
from margpl.sweeps.table import Row

TRUE_IN_TRUE, TRUE_IN_REGISTERED = "true image, true region", "true image, registered mask"


def corrections(study: mp.SimulatedStudy) -> list[Row]:
    """`physicist`, `gtm` and `rbv` as `mp.estimate` runs them, but sharing one reconstruction."""
    model = Drawn(study.boundary(), jnp.asarray(ITERATIONS))
    placed, result, spreads, levels = unmixed(study.problem(), model, mp.Options())
    regions, truth = placed.regions, study.true_image.values
    found = {
        "physicist": (result.image, wide_volume_means(result.image, regions)),
        "gtm": (result.image, levels.inside),
        "rbv": voxelwise_correction(result.image, regions, spreads, levels),
        TRUE_IN_REGISTERED: (truth, wide_volume_means(truth, regions)),
    }
    rows = [
        scored(study, means[0], placed.volume_ml[0], image, method=method)
        for method, (image, means) in found.items()
    ]
    return [*rows, _read_through_true_region(study)]


def _read_through_true_region(study: mp.SimulatedStudy) -> Row:
    """What is left is the error of taking the rest of each partly filled voxel to be background."""
    truth, share = study.true_image.values, study.true_region.values
    own = (truth - (1 - share) * study.background)[share > 0].sum()
    volume = share.sum() * study.true_image.grid.voxel_ml
    return scored(study, own / share.sum(), volume, truth, method=TRUE_IN_TRUE)
