"""Simulate the Tc-99m scan in a folder with GATE 10. `transport` runs this in GATE's Python. It can resume.

Photons are followed out of the body, and then into a Siemens head with a low-energy, high-resolution
collimator. Those that leave within half a view's step of the transaxial plane go to the view nearest their
direction, as if every view had a head of its own. So photons that would cross the septa at a wider angle are
lost. Primary and scattered photons are simulated apart.
"""

import json
import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

import itk
import numpy as np
import opengate as gate
import uproot
from opengate.actors.filters import GateFilterBuilder
from opengate.contrib.spect import siemens_intevo

KEV = gate.g4_units.keV  # Geant4's lengths are in mm.
LINE_KEV, LOWEST_KEV = 140.5, 100.0
ENERGY_FWHM, INTRINSIC_FWHM_MM, FWHM_PER_SIGMA = 0.099, 3.6, 2.3548  # As in GATE's model of this head.
HOLE_PERIODS_MM = {"Y": 1.27, "Z": 2.2}
BATCH = 6_000_000  # Photons. Each batch is saved, and costs some seconds to set up.

folder = Path(sys.argv[1])
job = {name: value.tolist() for name, value in np.load(folder / "job.npz").items() if name != "activity"}
step = 2 * np.pi / job["views"]


def simulation(scratch, seed):
    sim = gate.Simulation()
    sim.output_dir, sim.random_seed, sim.verbose_level = scratch, seed, "WARNING"
    sim.world.material = "G4_AIR"
    sim.physics_manager.physics_list_name = "G4EmStandardPhysics_option3"
    sim.physics_manager.set_production_cut("world", "gamma", 0.01)
    sim.physics_manager.set_production_cut("world", "electron", 10.0)
    return sim


def through_body(scratch, seed, part, photons):
    sim = simulation(scratch, seed)
    body = sim.add_volume("Ellipsoid", "body")
    body.xSemiAxis, body.ySemiAxis, body.zSemiAxis = job["semi_axes"]
    body.zBottomCut, body.zTopCut, body.material = -job["half_length"], job["half_length"], job["material"]

    source = sim.add_source("VoxelSource", "activity")
    source.image, source.particle, source.energy.mono = str(folder / "activity.mha"), "gamma", LINE_KEV * KEV
    source.n = photons
    if part == "primary":
        source.direction.theta = [(np.pi - step) / 2, (np.pi + step) / 2]

    leaving, where = sim.add_actor("PhaseSpaceActor", "leaving"), GateFilterBuilder()
    leaving.attached_to, leaving.steps_to_store, leaving.output_filename = "body", "exiting", "leaving.root"
    leaving.attributes = ["PostPosition", "PostDirection", "PostKineticEnergy"]
    unscattered = where.UnscatteredPrimaryFlag
    leaving.filter = (
        unscattered if part == "primary" else ~unscattered & (where.PostKineticEnergy > LOWEST_KEV * KEV)
    )
    sim.run()


def aim_at_head(scratch, repeats, rng):
    """Write each photon in the frame of its view, whose x is towards the head and y along the bins."""
    photons = uproot.open(scratch / "leaving.root")["leaving"].arrays(library="np")
    chosen = np.flatnonzero(np.abs(photons["PostDirection_Z"]) < np.sin(step / 2)).repeat(repeats)
    photons = {name: values[chosen] for name, values in photons.items()}
    views = np.rint(np.arctan2(-photons["PostDirection_X"], -photons["PostDirection_Y"]) / step)
    sin, cos = np.sin(views * step), np.cos(views * step)
    for name in ("PostPosition", "PostDirection"):
        x, y = photons[f"{name}_X"], photons[f"{name}_Y"]
        photons[f"{name}_X"], photons[f"{name}_Y"] = -x * sin - y * cos, x * cos - y * sin
    # A repeated photon must meet the holes afresh, so it is moved within one period of their pattern.
    if repeats > 1:
        for axis, period in HOLE_PERIODS_MM.items():
            photons[f"PostPosition_{axis}"] += period * rng.uniform(-0.5, 0.5, len(chosen))
    with uproot.recreate(scratch / "aimed.root", compression=None) as file:
        file.mktree("aimed", {name: values.dtype for name, values in photons.items()}).extend(photons)
    return views.astype(int) % job["views"]


def through_head(scratch, seed, photons):
    sim = simulation(scratch, seed)
    head, _, crystal = siemens_intevo.add_spect_head(sim, "head", "lehr")
    face = siemens_intevo.get_geometrical_parameters().lehr.collimator_position
    head.translation = [job["radius"] - face, 0, 0]

    source = sim.add_source("PhaseSpaceSource", "aimed")
    source.phsp_file, source.particle, source.global_flag = scratch / "aimed.root", "gamma", True
    source.position_key, source.direction_key = "PostPosition", "PostDirection"
    source.energy_key, source.weight_key = "PostKineticEnergy", None
    source.n, source.batch_size = photons, photons

    hits = sim.add_actor("DigitizerHitsCollectionActor", "hits")
    hits.attached_to, hits.output_filename = crystal.name, "hits.root"
    hits.attributes = ["EventID", "PostPosition", "TotalEnergyDeposit"]
    sim.run()


def binned(scratch, views, rng):
    """Counts [window, view, bin, row]. An event lies at the centroid of its energy, blurred."""
    hits = uproot.open(scratch / "hits.root")["hits"].arrays(library="np")
    events, event_of_hit = np.unique(hits["EventID"], return_inverse=True)
    deposits = hits["TotalEnergyDeposit"] / KEV
    kev = np.bincount(event_of_hit, deposits)
    places = [
        rng.normal(np.bincount(event_of_hit, deposits * hits[name]) / kev, INTRINSIC_FWHM_MM / FWHM_PER_SIGMA)
        for name in ("PostPosition_Y", "PostPosition_Z")
    ]
    kev = rng.normal(kev, ENERGY_FWHM / FWHM_PER_SIGMA * np.sqrt(LINE_KEV * kev))
    pixels = [(np.arange(job[name] + 1) - job[name] / 2) * job["pixel"] for name in ("bins", "rows")]
    edges = [job["window_edges"], np.arange(job["views"] + 1), *pixels]
    return np.histogramdd([kev, views[events], *places], edges)[0].astype("i4")


def in_own_process(work, *arguments):
    """Geant4 runs only once in a process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        pool.submit(work, *arguments).result()


def batch(part, first):
    path = folder / f"{part}-{first}.npy"
    if not path.exists():
        rng = np.random.default_rng([job["seed"], part == "primary", first])
        body_seed, head_seed = rng.integers(2**31, size=2).tolist()
        with tempfile.TemporaryDirectory(dir=folder) as name:
            scratch = Path(name)
            in_own_process(through_body, scratch, body_seed, part, min(BATCH, job[part] - first))
            views = aim_at_head(scratch, 1 if part == "primary" else job["repeats"], rng)
            in_own_process(through_head, scratch, head_seed, len(views))
            np.save(scratch / path.name, binned(scratch, views, rng))
            (scratch / path.name).replace(path)
    return np.load(path)


image = itk.image_from_array(np.ascontiguousarray(np.load(folder / "job.npz")["activity"].T, "f4"))
image.SetSpacing([job["voxel"]] * 3)
itk.imwrite(image, folder / "activity.mha")
parts = {
    part: sum(batch(part, first) for first in range(0, job[part], BATCH)) for part in ("primary", "scatter")
}
np.savez_compressed(folder / "projections.npz", **parts)
print(json.dumps({"version": version("opengate")}))
