"""A DICOM dataset's values, whether an attribute has one, several or none."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from pydicom import Dataset
from pydicom.multival import MultiValue
from pydicom.valuerep import DSfloat

from margpl.errors import InputError


def _values(dataset: Dataset, keyword: str) -> list:
    value = dataset.get(keyword)
    return [each for each in (value if isinstance(value, MultiValue | list) else [value]) if each is not None]


def words(dataset: Dataset, keyword: str) -> list[str]:
    """An attribute's values in capitals. There are none if it is absent or empty."""
    return [str(value).strip().upper() for value in _values(dataset, keyword) if value]


def numbers(dataset: Dataset, keyword: str) -> Float[np.ndarray, " value"]:
    """An attribute's values. There are none if it is absent or empty."""
    values = np.array([value for value in _values(dataset, keyword) if value != ""], float)
    if not np.isfinite(values).all():
        raise InputError(f"{keyword} is NaN or infinite.")
    return values


def first_given(keyword: str, *datasets: Dataset) -> float | None:
    return next((float(value) for dataset in datasets for value in numbers(dataset, keyword)), None)


def items(dataset: Dataset, keyword: str) -> list[Dataset]:
    return list(dataset.get(keyword) or [])


def item(dataset: Dataset, keyword: str, number: int) -> Dataset:
    """A sequence's item, counted from 1, or an empty one."""
    return dict(enumerate(items(dataset, keyword), 1)).get(number, Dataset())


def nuclide_names(drugs: Sequence[Dataset]) -> list[str]:
    codes = [code for drug in drugs for code in items(drug, "RadionuclideCodeSequence")]
    names = [word for code in codes for key in ("CodeValue", "CodeMeaning") for word in words(code, key)]
    return names + [word for drug in drugs for word in words(drug, "Radiopharmaceutical")]


def decimals(values: Sequence[float] | np.ndarray) -> list[DSfloat]:
    """DICOM's decimal strings hold 16 characters."""
    return [DSfloat(f"{value + 0.0:.9g}") for value in values]
