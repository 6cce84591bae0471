"""SPECT and PET reconstruction guided by an MRI boundary that is itself uncertain."""

import importlib
from types import ModuleType

from margpl import paper
from margpl.boundary.from_masks import mask_boundary
from margpl.boundary.level_set import Boundary
from margpl.boundary.regions import region_probability, region_sizes
from margpl.boundary.spline import Spline
from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image, resample
from margpl.geometry.placement import transformed
from margpl.geometry.registration import register
from margpl.intervals import Interval, Uncertainty
from margpl.io.images import read_image, write_image
from margpl.io.masks import read_masks
from margpl.io.projections import read_projections, write_projections
from margpl.io.results.boundaries import read_boundary, write_boundary
from margpl.io.results.tables import read_table
from margpl.io.results.weights import write_weights
from margpl.io.scans.body import body_grid
from margpl.io.scans.calibration import Calibration
from margpl.io.scans.model import scan_projector
from margpl.io.scans.scan import Scan
from margpl.io.transforms import read_transform
from margpl.methods.method import Method
from margpl.methods.prediction import predict
from margpl.methods.problem import Estimate, Options, Problem
from margpl.methods.registering import register_to_scan
from margpl.methods.table import estimate
from margpl.mri.choice import fit_boundary
from margpl.mri.edge_fit.fit import fit_edges
from margpl.mri.snapping import snap_to_edges
from margpl.mri.spline_fit.fit import fit_spline
from margpl.penalties.averages import average_weights, plugin_weights
from margpl.penalties.edge_preserving import Huber, TotalVariation
from margpl.penalties.quadratic import LocalModel, Quadratic, Weights, uniform_weights
from margpl.penalties.schemes import Binary, Dilated, Smooth
from margpl.projectors.attenuation import attenuation_from_ct
from margpl.projectors.collimator import Collimator
from margpl.projectors.custom import adjoint_mismatch, function_projector, matrix_projector, pair_projector
from margpl.projectors.list_mode import list_mode_scan
from margpl.projectors.pet import pet_projector
from margpl.projectors.pet_geometry import PetGeometry
from margpl.projectors.spect import spect_projector
from margpl.projectors.spect_geometry import SpectGeometry
from margpl.projectors.spread import spread_over_devices
from margpl.refine.priors import Priors
from margpl.simulation.experiment import Conditions, experiment, simulate_boundary
from margpl.simulation.metrics import standard_metrics
from margpl.simulation.phantoms import Lesion, Phantom
from margpl.simulation.population.errors import InputErrors
from margpl.simulation.population.study import SimulatedStudy, draw_study
from margpl.simulation.scene import make_scene
from margpl.simulation.variant import Variant
from margpl.solvers.accelerated import reconstruct
from margpl.solvers.em import osem
from margpl.solvers.optimum import objective
from margpl.solvers.result import Reconstruction
from margpl.solvers.start import warm_start
from margpl.studies.boundaries import find_regions
from margpl.studies.progress import Progress
from margpl.studies.projecting import project
from margpl.studies.result import Result
from margpl.studies.run import run_study
from margpl.studies.study import Study, read_study
from margpl.sweeps.config import Sweep, read_sweep
from margpl.sweeps.results import Runs
from margpl.sweeps.runs import run_sweep, sweep
from margpl.uptake import regional_uptake

__all__ = [
    "Binary",
    "Boundary",
    "Calibration",
    "Collimator",
    "Conditions",
    "Dilated",
    "Estimate",
    "Grid",
    "Huber",
    "Image",
    "InputError",
    "InputErrors",
    "Interval",
    "Lesion",
    "LocalModel",
    "Method",
    "Options",
    "PetGeometry",
    "Phantom",
    "Priors",
    "Problem",
    "Progress",
    "Quadratic",
    "Reconstruction",
    "Result",
    "Runs",
    "Scan",
    "SimulatedStudy",
    "Smooth",
    "SpectGeometry",
    "Spline",
    "Study",
    "Sweep",
    "TotalVariation",
    "Uncertainty",
    "Variant",
    "Weights",
    "adjoint_mismatch",
    "attenuation_from_ct",
    "average_weights",
    "body_grid",
    "draw_study",
    "estimate",
    "experiment",
    "find_regions",
    "fit_boundary",
    "fit_edges",
    "fit_spline",
    "function_projector",
    "list_mode_scan",
    "make_scene",
    "mask_boundary",
    "matrix_projector",
    "objective",
    "osem",
    "pair_projector",
    "paper",
    "pet_projector",
    "plugin_weights",
    "predict",
    "project",
    "read_boundary",
    "read_image",
    "read_masks",
    "read_projections",
    "read_study",
    "read_sweep",
    "read_table",
    "read_transform",
    "reconstruct",
    "region_probability",
    "region_sizes",
    "regional_uptake",
    "register",
    "register_to_scan",
    "resample",
    "run_study",
    "run_sweep",
    "scan_projector",
    "simulate_boundary",
    "snap_to_edges",
    "spect_projector",
    "spread_over_devices",
    "standard_metrics",
    "sweep",
    "transformed",
    "uniform_weights",
    "warm_start",
    "write_boundary",
    "write_image",
    "write_projections",
    "write_weights",
]


def __getattr__(name: str) -> ModuleType:
    if name != "plots":
        raise AttributeError(f"module 'margpl' has no attribute '{name}'")
    return importlib.import_module("margpl.plots")  # Only on first use, since matplotlib is slow to import.
