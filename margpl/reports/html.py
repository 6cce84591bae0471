"""report.html: one page that needs no other file, and names no patient."""

import base64
import io
import math
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from margpl.intervals import SOURCES
from margpl.io.results.outputs import versions
from margpl.plots.fits import convergence_figure, projections_figure
from margpl.plots.images import hottest_point, planes_figure, region_centres
from margpl.reports.study import Study
from margpl.reports.tables import findings, ratio_rows, status, uptake_rows


def activity_figure(study: Study) -> Figure:
    boundary = study.estimate.boundary or study.boundary
    if boundary is None:
        centres = {"hottest point": hottest_point(study.image)}
    else:
        centres = region_centres(boundary, study.public_names)
    label, as_drawn = f"activity ({study.units})", study.estimate.boundary and study.boundary
    return planes_figure(study.image, boundary, centres, status(study), label, "magma", as_drawn=as_drawn)


def report_page(study: Study, activity_png: bytes) -> str:
    pictures = {
        "activity": activity_png,
        "projections": _png(projections_figure(study.measured, study.predicted)),
    }
    if study.anatomy is not None:
        centres = {"middle": study.anatomy.grid.centre}
        if study.boundary is not None:
            centres = region_centres(study.boundary, study.public_names)
        title = "The anatomy as placed" + (
            ", with the attenuation map's outlines in orange" if study.mu else ""
        )
        figure = planes_figure(study.anatomy, study.boundary, centres, title, "grey level", "gray", study.mu)
        pictures["anatomy"] = _png(figure)
    if study.history:
        pictures["convergence"] = _png(convergence_figure(*np.transpose(study.history)))
    environment = jinja2.Environment(loader=jinja2.PackageLoader("margpl.reports", "."), autoescape=True)
    environment.filters["figure"] = _figure
    return environment.get_template("report.html.jinja").render(
        study=study,
        status=status(study),
        is_unfinished=study.estimate.beta is not None and not study.estimate.reconstruction.converged,
        checks=findings(study.estimate),
        uptake=uptake_rows(study.estimate, study.public_names),
        ratios=ratio_rows(study.estimate, study.public_names),
        sources=SOURCES,
        totals=[np.sum(np.asarray(counts), dtype=float) for counts in (study.measured, study.predicted)],
        pictures={name: base64.b64encode(png).decode() for name, png in pictures.items()},
        versions=versions(),
    )


def _png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=100, bbox_inches="tight")
    return buffer.getvalue()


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
