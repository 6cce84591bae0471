"""The partial-volume corrections on one study, and the true image as a check of the yardstick."""

import numpy as np

import margpl as mp
from experiments.study.cases import scored
from margpl.methods import partial_volume
from margpl.methods.registering import SUBSETS
from margpl.rivals.transfer_matrix import transfer_matrix_levels, voxelwise_correction
from margpl.rivals.wide_volume import wide_volume_means
from margpl.sweeps.table import Row

TRUE_IN_TRUE, TRUE_IN_REGISTERED = "true image, true region", "true image, registered mask"


def corrections(study: mp.SimulatedStudy) -> list[Row]:
    """`physicist`, `gtm` and `rbv` as `mp.estimate` runs them, but sharing one reconstruction."""
    problem, truth = study.problem(), study.true_image.values
    placed = partial_volume.Placed.of(problem, study.boundary())
    regions = placed.regions
    result, spreads = partial_volume.osem_with_spreads(
        problem, regions.fractions, np.int32(partial_volume.ITERATIONS), SUBSETS
    )
    levels = transfer_matrix_levels(result.image, regions, spreads)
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
