"""The runs that are done: a file for each in the cache, and a row for each estimate in study_runs.csv."""

import ast
import collections
import contextlib
import csv
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from margpl.io.results.outputs import staged, write_csv, write_json
from margpl.sweeps.table import Row

ROOT = Path(__file__).parents[3]
TABLE = "study_runs.csv"
DIGITS = 6


class Key(NamedTuple):
    """One part of the work, on one study."""

    seed: int
    part: str
    group: str
    number: int

    @staticmethod
    def of(row: Row) -> "Key":
        return Key(*(row[name] for name in Key._fields))


def fingerprint(patterns: Sequence[str]) -> str:
    """Of the code in these files, whatever its layout, comments and docstrings."""
    digest = hashlib.sha256()
    for path in sorted({path for pattern in patterns for path in ROOT.glob(pattern)}):
        tree = ast.parse(path.read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                node.value.value = ""
        digest.update(ast.unparse(tree).encode())
    return f"x{digest.hexdigest()[:7]}"  # With a letter, so that it is never read back as a number.


def save(cache: Path, key: Key, rows: Sequence[Row]) -> None:
    folder, name = cache / f"study-{key.seed}" / key.part, f"{key.group}-{key.number}.json".replace(" ", "-")
    folder.mkdir(parents=True, exist_ok=True)
    with staged(folder, [name], overwrite=True) as scratch:
        write_json(scratch / name, {"rows": [key._asdict() | row for row in rows]})


def load(cache: Path, out: Path, seed: int) -> dict[Key, list[Row]]:
    """The runs in the table that was last written, and in their place any that the cache holds."""
    runs = collections.defaultdict(list)
    if (out / TABLE).exists():
        with (out / TABLE).open(encoding="utf-8", newline="") as file:
            for cells in csv.DictReader(file):
                row = {name: _parsed(cell) for name, cell in cells.items() if cell}
                runs[Key.of(row)].append(row)
    for path in (cache / f"study-{seed}").glob("*/*.json"):
        if not path.parent.name.startswith("."):
            rows = json.loads(path.read_bytes())["rows"]
            runs[Key.of(rows[0])] = [_rounded(row) for row in rows]
    return {key: runs[key] for key in sorted(runs) if key.seed == seed}


def write_table(out: Path, rows: Sequence[Row]) -> None:
    with staged(out, [TABLE], overwrite=True) as scratch:
        write_csv(scratch / TABLE, rows)


def _rounded(row: Row) -> Row:
    """As the table holds it, so that both give the same figures."""
    given = {name: value for name, value in row.items() if value is not None}
    return {name: float(f"{x:.{DIGITS}g}") if isinstance(x, float) else x for name, x in given.items()}


def _parsed(cell: str) -> Any:
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(cell)
    return {"True": True, "False": False}.get(cell, cell)
