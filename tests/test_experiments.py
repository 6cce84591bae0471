import csv
import json

import pytest

from experiments.__main__ import CLAIMS, main


@pytest.mark.parametrize("target", CLAIMS)
def test_each_claim_regenerates_in_quick_mode(tmp_path, target):
    main([target], out=tmp_path, quick=True)
    record = json.loads((tmp_path / f"{target}.json").read_text())
    assert record["seed"] == 1 and "jax" in record["versions"]
    assert (
        {path.stem for path in tmp_path.glob("*.pdf")}
        == {path.stem for path in tmp_path.glob("*.png")}
        != set()
    )
    with (tmp_path / f"{target}.csv").open() as file:
        errors = [
            float(value) for row in csv.DictReader(file) for key, value in row.items() if key.endswith("_se")
        ]
    assert max(errors) > 0
