"""What a study gives."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from margpl.compile_cache import keeping_compiled_code
from margpl.errors import InputError
from margpl.geometry.image import Image
from margpl.reports.scan_result import ScanResult
from margpl.reports.tables import Row, joined_rows
from margpl.studies.files import holding, write_study
from margpl.studies.plan import Plan
from margpl.studies.study import Study


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Result:
    """What `run_study` returns. Printed, it is the summary that the command shows.

    Attributes:
        scans: Each scan's own result, in the study's order.
        study: The study, with its paths made absolute.
    """

    scans: tuple[ScanResult, ...]
    study: Study
    _plans: tuple[Plan, ...]

    @property
    def uptake(self) -> list[Row]:
        """The rows of `uptake.csv`. An empty cell is None, and `note` says why an interval is withheld."""
        return joined_rows(scan.uptake for scan in self.scans)

    @property
    def ratios(self) -> list[Row]:
        """The rows of `ratios.csv`. Where the denominator may be zero, `ratio_high` is infinite."""
        return joined_rows(scan.ratios for scan in self.scans)

    @property
    def image(self) -> Image:
        """The activity, for a study of one scan."""
        if len(self.scans) > 1:
            raise InputError(f"There are {len(self.scans)} scans. Take an image as scans[0].image.")
        return self.scans[0].image

    @property
    def converged(self) -> bool:
        """Whether every scan's solver converged."""
        return all(scan.converged for scan in self.scans)

    @property
    def status(self) -> str:
        """A line for each scan: its method, its β, and how the solver ended."""
        return "\n".join(self._by_scan([[scan.status] for scan in self.scans]))

    @property
    def notes(self) -> list[str]:
        """What was assumed, and what the checks found."""
        return self._by_scan([scan.notes for scan in self.scans])

    def write(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write what the command writes. `overwrite` replaces margpl's earlier results, and nothing else."""
        with keeping_compiled_code(), holding(Path(folder), self.study, overwrite) as held:
            write_study(held, self._plans, self.scans)

    def __repr__(self) -> str:
        return "\n".join(self._by_scan([scan.summary.split("\n") for scan in self.scans]))

    def _by_scan(self, lines: Sequence[Sequence[str]]) -> list[str]:
        if len(self.scans) == 1:
            return list(lines[0])
        return [
            f"{scan.hours:g} h: {line}" for scan, own in zip(self.scans, lines, strict=True) for line in own
        ]
