"""The rigid transform from an anatomy to a CT or attenuation map, by mutual information.

Every shift is tried on a coarse lattice, at a few rotations, so the images' frames may lie any distance apart
and either may be a crop of the other. ITK then refines the best few, on finer and finer images.
"""

import contextlib
import itertools
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float
from scipy import ndimage
from scipy.spatial.transform import Rotation

from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image
from margpl.geometry.placement import transformed
from margpl.geometry.shifts import shared_information

if TYPE_CHECKING:
    import SimpleITK as sitk

Matrix = Float[np.ndarray, "4 4"]

_TURNS = Rotation.from_rotvec(np.radians(12) * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])).as_matrix()
_SHIFTS = 2**18
_STARTS = 16
_BINS = 32
# The size of the sample, and of the smaller image along a side, in each round of refinement.
_ROUNDS = ((4000, 24), (15000, 48), (50000, 128))
_MOST_VOXELS = 2**24
# Past these, a match is no better than unrelated images give.
_LEAST_NATS = 0.1
_LEAST_FALL = 0.03
_MOST_DEGREES = 30
_RIVAL_SHARE = 0.9


def _levelled(image: Image, name: str) -> Image:
    """Grey levels mapped to [0, 1] so that equal bins suit them, whatever the units, metal or padding.

    The density of bins that quantises best is the cube root of the density of values.
    """
    values = np.asarray(image.values, np.float32)
    if image.grid.ndim != 3 or min(values.shape) < 4:
        raise InputError(f"Registration needs volumes, and the {name} has shape {values.shape}.")
    sample = values.ravel()[:: max(1, values.size // 10**6) | 1]
    low, high = np.quantile(sample, [0.001, 0.999])
    if not low < high:
        raise InputError(f"The {name} is uniform, so there is nothing to register.")
    counts, edges = np.histogram(sample, 256, (float(low), float(high)))
    ramp = np.r_[0, np.cbrt(counts).cumsum()]
    return Image(np.interp(values, edges, ramp / ramp[-1]).astype(np.float32), image.grid)


def _coarse(image: Image, spacing: float) -> Image:
    """Means over blocks of up to about `spacing` mm."""
    shape = np.array(image.grid.shape)
    sizes = np.floor(spacing / image.grid.spacing + 0.25).clip(1, shape // 4).astype(int)
    counts = shape // sizes
    whole = np.asarray(image.values)[tuple(map(slice, counts * sizes))]
    blocks = np.diag([*sizes, 1.0])
    blocks[:3, 3] = (sizes - 1) / 2
    values = whole.reshape(np.column_stack([counts, sizes]).ravel().tolist()).mean(axis=(1, 3, 5))
    return Image(values, Grid.from_affine(values.shape, image.grid.affine @ blocks))


def _upright(image: Image, spacing: float) -> Image:
    """On cubes along the world's axes, with NaN outside the image."""
    shape = np.ceil(np.ptp(image.grid.corners(), axis=0) / spacing).astype(int)
    grid = Grid.centred(shape.tolist(), spacing, image.grid.centre)
    matrix = np.linalg.solve(image.grid.affine, grid.affine)
    return Image(
        ndimage.affine_transform(image.values, matrix, output_shape=grid.shape, order=1, cval=np.nan), grid
    )


def _rigid(turn: Float[np.ndarray, "3 3"], shift: Float[np.ndarray, "3"]) -> Matrix:
    return np.vstack([np.column_stack([turn, shift]), [0, 0, 0, 1]])


def _side(grid: Grid) -> float:
    """The side of a cube as large as the grid's box."""
    return float(np.cbrt(np.prod(grid.shape)) * grid.voxel_size)


def _starts(small: Image, large: Image) -> list[Matrix]:
    """The places, well apart, where the small image best matches the large one."""
    span = np.ptp(small.grid.corners(), axis=0) + np.ptp(large.grid.corners(), axis=0)
    spacing = max(np.cbrt(span.prod() / _SHIFTS), _side(small.grid) / 20)
    fixed, coarse, peaks = _upright(_coarse(large, spacing), spacing), _coarse(small, spacing), []
    for turn in _TURNS:
        moving = _upright(transformed(coarse, _rigid(turn, np.zeros(3))), spacing)
        scores = shared_information(np.asarray(fixed.values), np.asarray(moving.values))
        tops = np.argwhere((scores == ndimage.maximum_filter(scores, 5)) & (scores > scores.max() / 4))
        shifts = fixed.grid.to_world(tops) - moving.grid.to_world(np.array(moving.grid.shape) - 1)
        peaks += [(scores[tuple(top)], _rigid(turn, shift)) for top, shift in zip(tops, shifts, strict=True)]
    starts: list[Matrix] = []
    for _, matrix in sorted(peaks, key=lambda peak: -peak[0]):
        near = sum(
            np.linalg.norm((matrix - other) @ [*small.grid.centre, 1]) < 3 * spacing for other in starts
        )
        if near < 2 and len(starts) < _STARTS:
            starts.append(matrix)
    return starts


class _Match:
    """ITK's Mattes mutual information at one resolution, sampled over the small image."""

    def __init__(self, small: Image, large: Image, samples: int, spacing: float) -> None:
        import SimpleITK as sitk

        from margpl.geometry.itk import to_itk

        small, large = _coarse(small, spacing), _coarse(large, spacing)
        self.grid, self.other = small.grid, large.grid
        # Interpolating averages noise away between voxels, which would ripple the metric. So smooth first.
        self.images = [
            to_itk(ndimage.gaussian_filter(each.values, 0.7), each.grid.affine) for each in (small, large)
        ]
        self.method = method = sitk.ImageRegistrationMethod()
        method.SetNumberOfWorkUnits(1)  # Sums over several threads depend on their timing.
        method.SetMetricAsMattesMutualInformation(_BINS)
        method.SetMetricSamplingStrategy(method.RANDOM)
        method.SetMetricSamplingPercentage(min(1.0, samples / np.size(small.values)), seed=1)
        method.MetricUseFixedImageGradientFilterOff()
        method.MetricUseMovingImageGradientFilterOff()
        method.SetInterpolator(sitk.sitkLinear)
        method.SetOptimizerAsRegularStepGradientDescent(spacing / 2, spacing / 100, 200, 0.8, 1e-12)
        # A step of 1 turns the image's rim by about 1 mm.
        method.SetOptimizerScales([(_side(small.grid) / 2) ** 2] * 3 + [1.0] * 3)

    def _start_at(self, matrix: Matrix) -> "sitk.Transform":
        import SimpleITK as sitk

        centre = self.grid.centre
        transform = sitk.Euler3DTransform()
        transform.SetCenter(centre.tolist())
        transform.SetMatrix(matrix[:3, :3].ravel().tolist(), 1e-6)
        transform.SetTranslation((matrix[:3] @ [*centre, 1] - centre).tolist())
        self.method.SetInitialTransform(transform, inPlace=True)
        return transform

    def ranked(self, starts: list[Matrix]) -> list[tuple[float, Matrix]]:
        """Each start refined, with its score, the best first."""
        from margpl.geometry.itk import matrix_of

        scored = []
        for start in starts:
            with contextlib.suppress(RuntimeError):  # ITK's way to say that the images have drifted apart.
                transform = self._start_at(start)
                self.method.Execute(*self.images)
                matrix = matrix_of(transform)
                scored.append((self.information(matrix) * self.overlap(matrix), matrix))
        return sorted(scored, key=lambda each: -each[0])

    def information(self, matrix: Matrix) -> float:
        self._start_at(matrix)
        return -self.method.MetricEvaluate(*self.images) if self.overlap(matrix) > 0.01 else 0.0

    def overlap(self, matrix: Matrix) -> float:
        """The share of the small image that lies inside the large one."""
        fractions = np.array(list(itertools.product((np.arange(10) + 0.5) / 10, repeat=3)))
        points = self.grid.to_world(fractions * self.grid.shape - 0.5) @ matrix[:3, :3].T + matrix[:3, 3]
        indices = self.other.to_indices(points) + 0.5
        return float(np.all((indices > 0) & (indices < self.other.shape), axis=1).mean())


def _doubt(match: _Match, matrix: Matrix, places: list[tuple[float, Matrix]]) -> str | None:
    """Why this is plainly not a match. A true one is a sharp peak, which stands above the other places."""
    probe = _side(match.grid) / 10
    degrees, peak = np.degrees(Rotation.from_matrix(matrix[:3, :3]).magnitude()), match.information(matrix)
    if peak < _LEAST_NATS:
        return "the images have next to nothing in common"
    if degrees > _MOST_DEGREES:
        return f"the best match turns the patient by {degrees:.0f}°"
    for score, other in places:
        apart = np.linalg.norm((other - matrix) @ [*match.grid.centre, 1])
        if apart > 2 * probe and score > _RIVAL_SHARE * places[0][0]:
            return f"the images match about as well at two places {apart:.0f} mm apart"
    for axis, move in zip("xyz", probe * np.eye(3), strict=True):
        beside = np.mean([match.information(_rigid(np.eye(3), side) @ matrix) for side in (move, -move)])
        if beside > (1 - _LEAST_FALL) * peak:
            return f"the images match about as well {probe:.0f} mm farther along {axis}"
    return None


def register(anatomy: Image, ct: Image) -> Matrix:
    """The rigid matrix that takes a point of `anatomy` to the same tissue in `ct`, in RAS mm.

    `ct` may be an attenuation map. The patient must lie about the same way in both, within some 20°.
    """
    images = [_levelled(anatomy, "anatomy"), _levelled(ct, "CT")]
    small, large = sorted(images, key=lambda image: _side(image.grid))
    finest = max(_side(large.grid) / np.cbrt(_MOST_VOXELS), 1.0)
    matches = [_Match(small, large, samples, max(_side(small.grid) / n, finest)) for samples, n in _ROUNDS]
    places = matches[0].ranked(_starts(small, large))
    found = [matrix for _, matrix in places[:3]]
    for match in matches[1:]:
        found = [matrix for _, matrix in match.ranked(found)[:1]]
    doubt = _doubt(matches[1], found[0], places) if found else "the images match nowhere"
    if doubt:
        raise InputError(
            f"Registration failed: {doubt}. Check that both images show the same part of the same patient, "
            "or register them elsewhere and give --transform."
        )
    return found[0] if small is images[0] else np.linalg.inv(found[0])
