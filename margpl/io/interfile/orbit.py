"""Where the detectors of an Interfile header were. Angles are those of `SpectGeometry`, in degrees."""

import re

import numpy as np
from jaxtyping import Float

from margpl.io.interfile.header import Header
from margpl.io.scans.writers import Writer

_FIRST, _ORBIT_FILE = "first projection angle in data set", "Non-Uniform Orbit File"
_GIVE_RADIUS = "Give it, in mm, with --radius."
# No orbit round a patient is under this many mm, or over this many cm.
_CM_OR_MM = 60


def heads_of(header: Header, views: int, windows: int) -> list[Header]:
    """A header for each head that has views of its own. Keys that differ come once a head, in turn."""
    count, starts = int(header.positive("number of detector heads") or 1), header.values("start angle")
    are_counted_apart = (
        header.positive("number of images/energy window") == count * views
        or header.positive("total number of images") == windows * count * views
    )
    if count < 2 or not (are_counted_apart or (len(starts) % count == 0 and len(set(starts)) > 1)):
        return [header]
    return [
        Header(header.path, {key: each[head::count] or each for key, each in header.entries.items()})
        for head in range(count)
    ]


def direction(header: Header) -> int:
    return header.choice("direction of rotation", {"CCW": 1, "CW": -1})


def _first_angle(header: Header, writer: Writer) -> float:
    sign = {"CCW": 1, "CW": -1, "as it turns": direction(header)}[writer.start_counts]
    if header.has(_FIRST) and writer.name == "interfile":  # The standard counts this one from the anterior.
        return sign * header.number(_FIRST) + 180 * header.says("patient rotation", "prone")
    start = header.number("start angle")
    if (header.number(_FIRST, start) - start) % 360:
        raise header.error(
            f"'{_FIRST}' differs from 'start angle', and programs count it in different ways. If it runs "
            "from the anterior, in the direction of rotation, add --writer interfile. Otherwise, make both "
            "keys the angle of the first stored view."
        )
    return sign * start - writer.zero_degrees


def _travel(header: Header, views: int) -> Float[np.ndarray, " view"]:
    extent = header.length("extent of rotation")

    def is_round(step: float) -> bool:
        return abs(step * 16 - round(step * 16)) < 1e-6

    # The extent usually leaves the end out. It is in (270° in 91 views) if only that gives a round step.
    includes_end = views > 1 and is_round(extent / (views - 1)) and not is_round(extent / views)
    step = extent / (views - 1 if includes_end and extent != 360 else views)
    return direction(header) * step * np.arange(views)


def degrees_of(
    heads: list[Header], views: int, writer: Writer
) -> tuple[Float[np.ndarray, " view"], list[str]]:
    """Every stored view's angle, and what that assumes."""
    starts, notes = [_first_angle(head, writer) for head in heads], []
    if len(heads) > 1 and len(set(starts)) == 1:  # XMedCon keeps only one head's.
        if len(heads) > 2 or abs(heads[0].length("extent of rotation") - 180) > 1:
            raise heads[0].error(
                f"it does not say where each of its {len(heads)} heads started. Give each head its own "
                "'start angle', or use the DICOM file that it was made from."
            )
        starts[1] += 180
        notes.append("Two heads share a start angle and turn by 180°, so they are taken as opposed.")
    if writer.name == "simind" and direction(heads[0]) < 0 and starts[0] % 180:
        notes.append(
            "SIMIND's start angle is counted counter-clockwise, as its converter to STIR has it. For a "
            "clockwise orbit that is unverified: check the overlay. --writer interfile counts it clockwise."
        )
    if heads[0].says("acquisition mode", "continuous"):
        notes.append("The gantry moved continuously. Each view is taken to be at its stated angle.")
    return np.concatenate(
        [start + _travel(head, views) for start, head in zip(starts, heads, strict=True)]
    ), notes


def _simind_radii(header: Header) -> list[float]:
    """An orbit file is in cm, and so was the header's radius before version 8."""
    if header.has(_ORBIT_FILE) and not header.says("orbit", "circular"):
        try:
            lines = (
                (header.file_named_by(_ORBIT_FILE) or header.path.with_suffix(".cor"))
                .read_text()
                .splitlines()
            )
            return [10 * float(line.split()[0]) for line in lines if line.strip()]
        except (OSError, ValueError) as error:
            raise header.error(
                f"its orbit file '{header.text(_ORBIT_FILE)}' is missing or damaged. Put it beside the "
                "header, or give the radii, in mm, with --radius."
            ) from error
    radii, version = _stated_radii(header), re.search(r"\d+", header.text("program version", ""))
    if max(radii) >= _CM_OR_MM or (version and int(version[0]) >= 8):
        return radii
    if not version:
        raise header.error(
            f"the radius, {radii[0]:g}, is in cm if SIMIND was older than version 8, and the header has no "
            f"'program version'. {_GIVE_RADIUS}"
        )
    return [10 * radius for radius in radii]


def _stated_radii(header: Header) -> list[float]:
    if not header.has(key := header.first_of("radii", "radius")) or not any(header.numbers(key)):
        raise header.error(
            f"the header has no 'radius', and the collimator's blur depends on it. {_GIVE_RADIUS}"
        )
    return header.numbers(key)


def radii_of(header: Header, views: int, writer: Writer) -> Float[np.ndarray, " view"]:
    radii = _simind_radii(header) if writer.name == "simind" else _stated_radii(header)
    if len(radii) not in (1, views) or not min(radii) > 0:
        raise header.error(
            f"the orbit needs one positive radius, or {views}, but has {len(radii)} value(s). {_GIVE_RADIUS}"
        )
    if len(radii) < views and header.says("orbit", "non-circular", "noncircular"):
        raise header.error(
            "'orbit' is non-circular, but there is only one radius. List them as 'Radii', or give them, or "
            "their mean, with --radius."
        )
    return np.resize(radii, views)


def axis_offsets(header: Header, heads: list[Header]) -> list[float]:
    """How far beyond the middle bin each head sees the axis of rotation, in mm."""
    remedy = "Export the projections corrected for it."
    header.require_neutral({"Centre_of_rotation": ("Corrected", "Single_value")}, remedy)
    offsets = []
    for head in heads:
        if head.says("Centre_of_rotation", "Corrected"):
            offsets.append(0.0)
            continue
        head.require_neutral({"Y_offset": ("0",)}, remedy)
        offsets.append(head.number("X_offset", 0.0))
        if offsets[-1] and not head.has("Centre_of_rotation"):
            raise head.error(
                "'X_offset' may or may not have been corrected. Add 'Centre_of_rotation := Single_value' to "
                "apply it, or 'Centre_of_rotation := Corrected'."
            )
    if any(offsets) and len(header.values("X_offset")) < len(heads):
        raise header.error(f"'X_offset' is not given for each of the {len(heads)} heads. {remedy}")
    return offsets
