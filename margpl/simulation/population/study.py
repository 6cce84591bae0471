"""One study of the population: what a clinic would hold, and the truth."""

import dataclasses

import numpy as np
from jaxtyping import Float, Int

from margpl.boundary.from_masks import mask_boundary
from margpl.boundary.level_set import Boundary
from margpl.errors import InputError
from margpl.geometry.image import Image, coarsen
from margpl.methods.problem import Problem
from margpl.projectors.projector import Projector
from margpl.simulation.population import errors as wrong
from margpl.simulation.population.body import draw_body
from margpl.simulation.population.errors import InputErrors
from margpl.simulation.population.fields import Volume
from margpl.simulation.population.held_out import HELD_OUT
from margpl.simulation.population.kinds import FURTHER, TUNING
from margpl.simulation.population.measured import Range
from margpl.simulation.population.patient import with_region
from margpl.simulation.population.scanners import (
    BODY_GRID,
    FINENESS,
    GRID,
    ROWS,
    SCANNER_SHARES,
    SCANNERS,
    VOXEL_MM,
    draw_scatter,
    in_field,
)
from margpl.simulation.population.site import draw_site

KINDS = TUNING | HELD_OUT  # Those on which methods are judged.
EVERY_KIND = KINDS | FURTHER
COUNTS = Range(5e5, 1e7)
USUAL_ERRORS = InputErrors()


@dataclasses.dataclass(frozen=True)
class SimulatedStudy:
    """Built by `draw_study`. It holds only NumPy arrays and geometry. Uptakes are in the image's units.

    Attributes:
        scanner: "low energy", "medium energy" or "PET".
        errors: The sizes with which its errors were drawn.
        additive, mu: The scatter estimate and the attenuation map per cm, as they are stated.
        mask, anatomy: The drawn region, and an MRI that has the same errors.
        expected: The true mean of `counts`.
        true_image, true_region: The activity at rest, and each voxel's share in the true region.
        true_mean, true_volume_ml: Of the true region.
        background: The mean activity of the tissue within 10 mm of it, without any organ or spill.
        true_psf_factor: The true width of the PSF over the stated.
        true_shift_mm: How far the mask and the anatomy are out of place.
    """

    kind: str
    scanner: str
    errors: InputErrors
    counts: Int[np.ndarray, "view bin row"]
    additive: Float[np.ndarray, "view bin row"]
    mu: Image
    mask: Image
    anatomy: Image
    expected: Float[np.ndarray, "view bin row"]
    true_image: Image
    true_region: Image
    true_mean: float
    true_volume_ml: float
    background: float
    true_psf_factor: float
    true_shift_mm: Float[np.ndarray, "3"]

    @property
    def modality(self) -> str:
        return SCANNERS[self.scanner].modality

    @property
    def true_total(self) -> float:
        return self.true_mean * self.true_volume_ml

    @property
    def is_hot(self) -> bool:
        return self.true_mean > self.background

    def projector(self) -> Projector:
        """The system model as it is stated, which is not quite the one that made the counts."""
        return SCANNERS[self.scanner].projector(self.mu)

    def problem(self) -> Problem:
        return Problem.of(self.counts, self.projector(), self.additive)

    def boundary(self) -> Boundary:
        """The drawn mask, allowing for errors of the sizes that were drawn."""
        boundary = mask_boundary(self.mask, self.errors.mask_mm)
        return boundary.with_registration_error(self.errors.registration_mm)


def draw_study(
    seed: int,
    number: int = 0,
    kind: str | None = None,
    *,
    volume_ml: float | None = None,
    contrast: float | None = None,
    counts: float | None = None,
    modality: str | None = None,
    errors: InputErrors = USUAL_ERRORS,
) -> SimulatedStudy:
    """Study `number` of the population `seed`. What is not given is drawn, and is the same whatever else is.

    Args:
        kind: Default: each of those on which methods are judged, in turn, as `number` rises.
        contrast: The region's mean uptake over the background's.
        counts: The expected total, with scatter.
        modality: "SPECT" or "PET", or for one collimator "low energy" or "medium energy".
    """
    kind = list(KINDS)[number % len(KINDS)] if kind is None else kind
    if kind not in EVERY_KIND:
        raise InputError(f"There is no kind of region '{kind}'. The kinds are: {', '.join(EVERY_KIND)}.")
    if not all(given is None or 0 < given < np.inf for given in (volume_ml, contrast, counts)):
        raise InputError("A study's volume, contrast and counts must be positive and finite.")
    sizes, tissue, place, uptake, physics, drawing, noise = np.random.default_rng([seed, number]).spawn(7)
    usual = [
        each.log_uniform(sizes) for each in (EVERY_KIND[kind].volume_ml, EVERY_KIND[kind].contrast, COUNTS)
    ]
    volume_ml, contrast, counts = volume_ml or usual[0], contrast or usual[1], counts or usual[2]
    name = _draw_scanner(sizes, modality)

    body = draw_body(tissue, BODY_GRID)
    site = draw_site(place, EVERY_KIND[kind], volume_ml, body, BODY_GRID, ROWS * VOXEL_MM)
    body, emitted = with_region(body, site, EVERY_KIND[kind].pattern(uptake, site), contrast)

    stated_mu = SCANNERS[name].water * body.density
    psf_factor = max(1 + errors.psf * physics.normal(), wrong.LEAST_FACTOR)
    true_mu = stated_mu * wrong.smooth_factor(physics, BODY_GRID, errors.mu)
    primaries = SCANNERS[name].primaries(emitted, true_mu, psf_factor)
    scatter = draw_scatter(physics, primaries)
    scale = counts / float(in_field(primaries).sum() + scatter.sum())
    expected = scale * (in_field(primaries) + scatter)

    motion = wrong.Misregistration.draw(drawing, site, errors.registration_mm)
    distance = wrong.drawn_distance(drawing, site, errors.mask_mm)
    return SimulatedStudy(
        kind=kind,
        scanner=name,
        errors=errors,
        counts=noise.poisson(expected).astype(np.int32),
        additive=scale * scatter * wrong.scatter_factor(physics, scatter.shape, errors.scatter),
        mu=_on_model_grid(stated_mu),
        mask=wrong.drawn_mask(drawing, site, distance, motion),
        anatomy=wrong.drawn_mri(drawing, site, distance, motion, body.brightness),
        expected=expected,
        true_image=_on_model_grid(scale * body.uptake),
        true_region=_on_model_grid(site.embed(site.share)),
        true_mean=scale * contrast,
        true_volume_ml=float(site.share.sum(dtype=float)) * site.grid.voxel_ml,
        background=scale,
        true_psf_factor=psf_factor,
        true_shift_mm=motion.shift,
    )


def _draw_scanner(rng: np.random.Generator, modality: str | None) -> str:
    wanted = (modality or "").lower()
    names = [name for name, each in SCANNERS.items() if wanted in ("", name.lower(), each.modality.lower())]
    if not names:
        raise InputError(f"The modality must be SPECT, {', '.join(SCANNERS)}, not '{modality}'.")
    shares = np.array([SCANNER_SHARES[name] for name in names])
    return str(rng.choice(names, p=shares / shares.sum()))


def _on_model_grid(values: Volume) -> Image:
    return Image(coarsen(in_field(values), FINENESS, 3).astype(np.float32), GRID)
