"""The study's parts: which patients each has, and the code that decides its numbers."""

import ast
import hashlib
from pathlib import Path
from typing import NamedTuple

from experiments.validation.study.cases import DEVELOPMENT, POPULATION, REFERENCE

ROOT = Path(__file__).parents[3]


class Part(NamedTuple):
    """How many studies of each group, and patterns for the files of its code."""

    studies: dict[str, int]
    sources: tuple[str, ...]

    def code(self) -> str:
        """A digest of those files, whatever their layout, comments and docstrings."""
        digest = hashlib.sha256()
        for path in sorted({path for pattern in (*COMMON, *self.sources) for path in ROOT.glob(pattern)}):
            tree = ast.parse(path.read_bytes())
            for node in ast.walk(tree):
                if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                    node.value.value = ""
            digest.update(ast.unparse(tree).encode())
        return digest.hexdigest()[:8]


EVERY_STUDY = {POPULATION: 600, REFERENCE: 40}
PACKAGES = ("boundary", "geometry", "methods", "projectors", "simulation/population", "solvers")
COMMON = ("experiments/validation/study/cases.py", *(f"margpl/{name}/*.py" for name in PACKAGES))
RIVALS = ("margpl/rivals/*.py", "margpl/penalties/*.py", "margpl/uptake.py")
PENALIZED = (*RIVALS, "experiments/validation/study/penalized.py")
PARTS = {
    "corrections": Part(EVERY_STUDY, (*RIVALS, "experiments/validation/study/corrections.py")),
    "tuning": Part({DEVELOPMENT: 10}, PENALIZED),
    "penalized": Part({POPULATION: 75}, PENALIZED),
    "refined": Part(EVERY_STUDY, ("experiments/validation/study/refined.py", "margpl/**/*.py")),
}
