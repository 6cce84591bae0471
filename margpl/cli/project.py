"""`margpl project`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from margpl.cli.options import Overwrite, with_keys
from margpl.cli.runtime import SHOWN, say
from margpl.studies import projecting
from margpl.studies.keys import ProjectKeys


@with_keys(ProjectKeys, argument="image")
def project(
    like: Annotated[
        Path, typer.Option(metavar="PROJECTIONS", help="Projections or a sinogram, for the layout.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE.hs", help="The header to write. Its data go beside it.")],
    overwrite: Overwrite = False,
    **keys: Any,
) -> None:
    """Project an image, without noise.

    In SPECT, a voxel of 1 in air gives one count in every view. In PET, it gives one for each voxel's width
    along a line.
    """
    projecting.project(like=like, out=out, overwrite=overwrite, progress=SHOWN, **keys)
    say(f"Wrote {out}")
