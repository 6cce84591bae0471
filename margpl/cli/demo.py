"""`margpl demo`"""

from pathlib import Path

from margpl.boundary.level_set import Boundary
from margpl.boundary.regions import region_probability
from margpl.cli import options
from margpl.cli.results import RESULT_FILES, write_results
from margpl.cli.runtime import stage
from margpl.geometry.image import Image
from margpl.io.outputs import staged
from margpl.plots.images import comparison_figure
from margpl.plots.style import save_figure
from margpl.simulation.demo import METHODS, SETTINGS, run_demo
from margpl.simulation.experiment import Truth, standard_metrics


def demo(out: options.Out = Path("margpl-demo"), overwrite: options.Overwrite = False) -> None:
    """Simulate a small study, and compare three reconstructions of it with the truth."""
    record = out / "run.json"
    is_earlier_demo = record.is_file() and b'"demo": {' in record.read_bytes()
    with staged(out, RESULT_FILES, overwrite or is_earlier_demo) as folder:
        with stage("Simulating and reconstructing"):
            scene, counts, boundary, estimates = run_demo(**SETTINGS)
        grid, truth = scene.projector.grid, Truth(counts * scene.activity, counts * scene.true_mean)
        true_region, region = (
            region_probability(b, scene.anatomy.grid) for b in (Boundary.exact(scene.outline), boundary)
        )
        panels = {f"truth\nmean {truth.mean:.3g}": (Image(truth.activity, grid), true_region)}
        errors = {name: standard_metrics(found, truth) for name, found in estimates.items()}
        for name, label in METHODS.items():
            summary = "uptake error {uptake_error:+.1%}, image error {image_error:.0%}".format(**errors[name])
            print(f"{label:>20}: {summary}")
            panels[f"{label}\n{summary.replace(', ', chr(10))}"] = (
                Image(estimates[name].reconstruction.image, grid),
                region,
            )
        title = "One scan of {counts:,.0f} counts; MRI noise {mri_noise:.0%} of the contrast; registration error {registration_sd_mm:g} mm"
        save_figure(
            comparison_figure(panels, scene.outline.centre, title.format(**SETTINGS)),
            folder / "activity",
            vector=False,
        )
        write_results(
            folder, "averaged", estimates["averaged"], grid, {"inputs": {"demo": SETTINGS}, "errors": errors}
        )
    print(f"Wrote {out}: see activity.png")
