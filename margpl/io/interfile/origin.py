"""Who wrote an Interfile header."""

from margpl.io.interfile.header import Header
from margpl.io.scans.writers import WRITERS, Overrides, Writer

# The last program to touch the file comes first.
_NAMING_KEYS = ("conversion program", "version of keys", "originating system", "data description")
_SIMIND_REMARKS = (
    *("program version", "Radius", "Non-Uniform Orbit File", "Radionuclide"),
    "scaling factor (mm/pixel) [3]",
    *("energy window lower level", "energy window upper level"),
)


def identified(header: Header, overrides: Overrides) -> tuple[Header, Writer]:
    """The header with all the keys that its writer means, and that writer."""
    origins = [value for key in _NAMING_KEYS for value in header.values(key)]
    # A description is free text, and only GATE's own tells.
    origins = [
        text for text in origins if text not in header.values("data description") or text == "GATE simulation"
    ]
    writer = overrides.writer_of("Interfile", origins)
    if writer.name != "simind":
        return header, writer
    # Converters to STIR turn the angle and keep SIMIND's name. SIMIND itself writes 'short float', in .h00.
    if (
        not overrides.writer
        and header.says("number format", "float")
        and header.path.suffix.lower() != ".h00"
    ):
        return header, WRITERS["stir"]
    return header.with_remarks(*_SIMIND_REMARKS), writer


def holds_projections(header: Header) -> bool:
    return header.has("number of projections") and not header.says("process status", "reconstructed")
