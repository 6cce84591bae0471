"""What a run assumed, or left uncorrected, in sentences for the user."""

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from margpl.geometry.grid import Grid
from margpl.geometry.image import Image
from margpl.io.scans.scan import Scan
from margpl.methods.doubts import in_ras
from margpl.methods.problem import Problem
from margpl.projectors.attenuation import TISSUE_PER_CM

TRUNCATED_SHARE = 0.02


def on_position(centred_on: str) -> str:
    return f"The projections have no position, so their field of view is centred on the {centred_on}."


def on_writer(scan: Scan) -> list[str]:
    if scan.writer is None:
        return []
    name, meaning = scan.writer.name, scan.writer.meaning
    return [f"The projections' writer is taken as '{name}': {meaning}. --writer overrides that."]


def on_attenuation(mu: Image | None, field: Grid) -> list[str]:
    if mu is None:
        return ["Attenuation is not corrected."]
    notes, tissue = [], np.asarray(mu.values) > TISSUE_PER_CM
    sides = np.argsort(np.abs(mu.grid.affine[2, : mu.grid.ndim]) / mu.grid.spacing)[:2]
    if max(tissue.take(end, axis).mean() for axis in sides for end in (0, -1)) > TRUNCATED_SHARE:
        notes.append(
            "Tissue reaches the side of the attenuation map, and what lies beyond is taken for air. "
            "If that cuts through the body, the activity comes out too low."
        )
    if field.ndim == 3:
        ends = np.clip(field.to_indices(mu.grid.corners())[:, 2], -0.5, field.shape[2] - 0.5)
        covered, needed = np.array([np.ptp(ends), field.shape[2]]) * field.spacing[2]
        if covered < needed - field.spacing[2]:
            notes.append(
                f"The attenuation map covers {covered:.0f} of the scan's {needed:.0f} mm. "
                "The rest is taken for air."
            )
    return notes


def on_counts(problem: Problem) -> list[str]:
    return [*problem.left_out, *["Scatter is not corrected."] * (not np.asarray(problem.additive).any())]


def on_motion(matrix: Float[np.ndarray, "4 4"], anatomy: Grid) -> str:
    shift = (matrix @ [*anatomy.centre, 1])[:3] - anatomy.centre
    left, _, right = np.linalg.svd(matrix[:3, :3])
    degrees = np.degrees(Rotation.from_matrix(left @ right).magnitude())
    return (
        f"The anatomy is moved by {in_ras(shift)} and turned by "
        f"{degrees:.1f}°. Check that in the report's picture of the anatomy."
    )
