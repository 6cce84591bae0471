"""Reading back a table that margpl wrote."""

import contextlib
import csv
from pathlib import Path
from typing import Any

TEXT_COLUMNS = ("method", "against", "weights", "region", "reference")  # A user may name one "2".


def read_table(path: str | Path) -> list[dict[str, Any]]:
    """The rows of a CSV file such as `results.csv`, with numbers as numbers and None for an empty cell."""
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return [
            {name: cell or None if name in TEXT_COLUMNS else _parsed(cell) for name, cell in row.items()}
            for row in csv.DictReader(file)
        ]


def _parsed(cell: str) -> Any:
    for number in (int, float):
        with contextlib.suppress(ValueError, TypeError):
            return number(cell)
    return {"True": True, "False": False, "": None}.get(cell, cell)
