"""A study: one scan or several, with all that is needed to reconstruct and measure them."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from margpl.errors import InputError, about
from margpl.io.settings import read_toml
from margpl.studies.keys import (
    Acquisition,
    Corrections,
    Physics,
    Placement,
    Regions,
    Solving,
    Units,
    with_files,
)
from margpl.studies.values import listed


def _tables(given: Any) -> list[Any]:
    if not all(isinstance(table, dict | Study) for table in listed(given)):
        raise ValueError('Each scan is a table of keys: a line [[scan]], and under it projections = "FILE"')
    return listed(given)


class Study(Acquisition, Units, Solving, Regions, Placement, Corrections, Physics, frozen=True):
    """The options of `margpl reconstruct` as keys, with underscores, in its units and with its defaults.

    In place of a file, `projections` takes a `Scan`; `mu`, `ct`, `anatomy` and each `mask` an `Image`;
    `boundary` a `Boundary`; `additive` and `norm` an array shaped like the counts; and `transform` a 4 × 4
    matrix. `psf` also takes a `Collimator`, and `priors` the `Priors` of `refined`. `scan` is a list of
    dictionaries, whose keys hold for that scan alone.

    >>> study = Study(psf=(0.02, 1.5), scan=[{"hours": 24}, {"hours": 96, "psf": (0, 0)}])
    >>> [(each.hours, each.psf) for each in study.each_scan()]
    [(24.0, (0.02, 1.5)), (96.0, (0.0, 0.0))]
    """

    scan: Annotated[tuple["Study", ...], BeforeValidator(_tables)] = ()

    def each_scan(self) -> list["Study"]:
        """For each scan, a study of it alone."""
        if any(table.scan for table in self.scan):
            raise InputError("A scan cannot hold scans of its own.")
        own_keys = [{name: getattr(table, name) for name in table.model_fields_set} for table in self.scan]
        return [self.model_copy(update=own | {"scan": ()}) for own in own_keys or [{}]]


def read_study(path: str | Path) -> Study:
    """Read a study from TOML. Its paths are relative to that file."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path}: there is no such file.")
    if not (given := read_toml(path)):
        raise InputError(f"{path}: the file sets nothing. Give at least the projections.")
    with about(path):
        return with_files(Study(**given), lambda file: path.parent / file)
