"""report.html: one page that needs no other file, and names no patient."""

import base64
import math
from collections.abc import Sequence
from typing import Any

import jinja2
import numpy as np

from margpl.boundary.level_set import Boundary
from margpl.geometry.image import Image
from margpl.intervals import SOURCES
from margpl.io.results.outputs import versions
from margpl.plots.fits import convergence_figure, projections_figure
from margpl.plots.images import hottest_point, planes_figure, region_centres
from margpl.plots.style import png_of
from margpl.reports.scan_result import ScanResult

DPI = 100
FOUND_BY = {
    "mask_boundary": "a mask (mask_boundary)",
    "snap_to_edges": "a mask, moved to the MRI's edges (snap_to_edges)",
    "fit_spline": "the paper's model of the MRI (fit_spline)",
    "fit_edges": "the MRI's edges (fit_edges)",
}


def activity_picture(scan: ScanResult) -> bytes:
    boundary = scan.estimate.boundary or scan.boundary
    if boundary is None:
        centres = {"hottest point": hottest_point(scan.image)}
    else:
        centres = region_centres(boundary, scan.public_names)
    label, as_drawn = f"activity ({scan.units})", scan.estimate.boundary and scan.boundary
    return png_of(
        planes_figure(scan.image, boundary, centres, scan.status, label, "magma", as_drawn=as_drawn)
    )


def anatomy_picture(
    anatomy: Image, boundary: Boundary | None, names: Sequence[str], mu: Image | None
) -> bytes:
    centres = {"middle": anatomy.grid.centre} if boundary is None else region_centres(boundary, names)
    title = "The anatomy as placed" + (", with the attenuation map's outlines in orange" if mu else "")
    return png_of(planes_figure(anatomy, boundary, centres, title, "grey level", "gray", mu), DPI)


def report_page(scan: ScanResult, activity_png: bytes, anatomy_png: bytes | None) -> str:
    pictures = {
        "activity": activity_png,
        "projections": png_of(projections_figure(scan.measured, scan.predicted), DPI),
    }
    if anatomy_png:
        pictures["anatomy"] = anatomy_png
    if scan.history:
        pictures["convergence"] = png_of(convergence_figure(*np.transpose(scan.history)), DPI)
    uptake, ratios = scan.tables(scan.public_names)
    environment = jinja2.Environment(loader=jinja2.PackageLoader("margpl.reports", "."), autoescape=True)
    environment.filters["figure"] = _figure
    return environment.get_template("report.html.jinja").render(
        scan=scan,
        is_unfinished=scan.estimate.beta is not None and not scan.converged,
        uptake=uptake,
        ratios=ratios,
        found_by=[FOUND_BY.get(source or "", source or "not recorded") for source in scan.boundary_sources],
        sources=SOURCES,
        totals=[np.sum(np.asarray(counts), dtype=float) for counts in (scan.measured, scan.predicted)],
        pictures={name: base64.b64encode(png).decode() for name, png in pictures.items()},
        versions=versions(),
    )


def _figure(value: Any) -> str:
    """Four digits, with no exponent for a large number."""
    number = float(value)
    return (
        "∞"
        if number == math.inf
        else f"{float(f'{number:.4g}'):,.0f}"
        if abs(number) >= 1000
        else f"{number:.4g}"
    )
