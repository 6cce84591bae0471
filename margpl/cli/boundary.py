"""`margpl boundary`"""

from typing import Any

from margpl.cli.options import Out, Overwrite, with_keys
from margpl.cli.runtime import SHOWN, say
from margpl.studies.boundaries import find_regions
from margpl.studies.keys import BoundaryKeys


@with_keys(BoundaryKeys, argument="anatomy")
def boundary(out: Out, overwrite: Overwrite = False, **keys: Any) -> None:
    """Find regions' boundaries in an MRI, and how uncertain they are."""
    found = find_regions(out=out, overwrite=overwrite, progress=SHOWN, **keys)
    for name, volume, sd, radial in zip(found.names, *found.sizes, strict=True):
        say(f"region {name}: {volume:.4g} ± {sd:.2g} mL, radius ± {radial:.2g} mm (standard deviations)")
    say(f"Wrote {out}")
