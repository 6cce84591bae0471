"""`margpl demo`"""

from pathlib import Path

from margpl.boundary.level_set import Boundary
from margpl.cli import options
from margpl.cli.results import OPTIONAL_FILES, RESULT_FILES, write_results
from margpl.cli.runtime import say, stage
from margpl.geometry.image import Image
from margpl.io.results.folders import results_folder
from margpl.methods.problem import Options
from margpl.plots.images import comparison_figure
from margpl.reports.study import History, Study
from margpl.simulation.demo import METHODS, SETTINGS, run_demo
from margpl.simulation.experiment import Truth, standard_metrics

SUMMARY = "uptake error {uptake_error:+.1%}\nimage error {image_error:.0%}"
TITLE = (
    "One scan of {counts:,.0f} counts. MRI noise {mri_noise:.0%} of the contrast, "
    "registration error {registration_sd_mm:g} mm. Dotted: the boundary's 95% band."
)


def demo(out: options.Out = Path("margpl-demo"), overwrite: options.Overwrite = False) -> None:
    """Simulate a small study, and compare its reconstructions with the truth."""
    record = out / "run.json"
    is_earlier_demo = record.is_file() and b'"demo": {' in record.read_bytes()
    with results_folder(out, RESULT_FILES, overwrite or is_earlier_demo, unused=OPTIONAL_FILES) as results:
        with stage("Simulating and reconstructing") as show:
            history = History(show)
            scene, counts, boundary, estimates, problem, mri = run_demo(
                **SETTINGS, options=Options(progress=history)
            )
        grid, truth = scene.projector.grid, Truth.of(scene, counts)
        errors = {name: standard_metrics(found, truth) for name, found in estimates.items()}
        panels = {"truth": (Image(truth.activity, grid), Boundary.exact(scene.outline))}
        for name, label in METHODS.items():
            summary = SUMMARY.format_map(errors[name])
            print(f"{label:>20}:", ", ".join(summary.splitlines()))
            panels[f"{label}\n{summary}"] = (
                Image(estimates[name].reconstruction.image, grid),
                estimates[name].boundary or boundary,
            )
        method, found = estimates.popitem()
        study = Study(
            method=method,
            estimate=found,
            grid=grid,
            units="counts per view",
            measured=problem.counts,
            predicted=scene.projector.forward(found.reconstruction.image),
            history=history.steps,
            boundary=boundary,
            anatomy=mri,
            mu=None,
            names=["1"],
            public_names=["1"],
            notes=[f"This study is simulated. The region's true mean is {truth.mean:.4g}."],
            inputs={"demo": SETTINGS},
        )
        figure = comparison_figure(panels, scene.outline.centre, TITLE.format(**SETTINGS))
        write_results(results.scratch, study, figure, errors=errors)
    say(f"Wrote {out}: see activity.png and report.html")
