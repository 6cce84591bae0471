"""Images as SimpleITK holds them. It is slow to import, so modules that use it are imported late."""

import numpy as np
import SimpleITK as sitk
from jaxtyping import Float


def to_itk(values: Float[np.ndarray, "x y z"], affine: Float[np.ndarray, "4 4"]) -> sitk.Image:
    """The same voxels at the same coordinates: the frame is the caller's affair."""
    image = sitk.GetImageFromArray(np.asarray(values, np.float32).T)
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((affine[:3, :3] / spacing).ravel().tolist())
    image.SetOrigin(affine[:3, 3].tolist())
    return image


def matrix_of(transform: sitk.Transform) -> Float[np.ndarray, "4 4"]:
    """A linear 2D or 3D transform of any class, from what it does to the origin and the axes."""
    ndim, matrix = transform.GetDimension(), np.eye(4)
    origin, *ends = (np.array(transform.TransformPoint(p)) for p in np.eye(ndim + 1, ndim, -1).tolist())
    matrix[:ndim, :ndim], matrix[:ndim, 3] = (ends - origin).T, origin
    return matrix
