"""A folder of results: one run holds it at a time, and replaces only what its record shows to be ours."""

import contextlib
import dataclasses
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import filelock

from margpl.errors import InputError
from margpl.io.results.outputs import UNFINISHED, made_if_used, swap_in, write_json
from margpl.io.results.unrecorded import unrecorded_results

FORMAT_VERSION = 1
RECORD, LOCK = ".margpl.json", ".margpl.lock"


def _digest(path: Path) -> str:
    """The SHA-256 of a file, or of the names and digests in a folder. margpl writes no links."""
    if path.is_symlink() or not (path.is_file() or path.is_dir()):
        return "not a plain file"
    if path.is_dir():
        listing = [(each.name, _digest(each)) for each in sorted(path.iterdir())]
        return hashlib.sha256(json.dumps(listing).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclasses.dataclass(frozen=True)
class Results:
    """One command's files in a folder. It writes the new ones into `scratch`."""

    folder: Path
    scratch: Path
    record: Path
    names: Sequence[str]
    unused: Collection[str]
    reads: Sequence[Path]

    def _recorded(self) -> dict[str, list[str]]:
        """The digests that each name has had in margpl's hands."""
        if not self.record.exists():
            return {}
        try:
            return {name: list(each) for name, each in json.loads(self.record.read_bytes())["sha256"].items()}
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(
                f"{self.record}, the record of earlier results, is damaged. Choose another --out."
            ) from error

    def note(self, paths: Sequence[Path]) -> None:
        """Record these files as ours. Their earlier digests stay, in case the run is killed while moving."""
        recorded = {name: each for name, each in self._recorded().items() if (self.folder / name).exists()}
        for path in paths:
            recorded[path.name] = [*recorded.get(path.name, [])[-1:], _digest(path)]
        write_json(self.scratch / RECORD, {"format_version": FORMAT_VERSION, "sha256": recorded})
        (self.scratch / RECORD).replace(self.record)

    def _is_read(self, path: Path) -> bool:
        sources = [place for read in self.reads for place in (read.resolve(), *read.resolve().parents)]
        return path.exists() and any(source.exists() and source.samefile(path) for source in sources)

    def earlier(self) -> list[str]:
        """The files that this run takes the place of. Anything else in its way is refused."""
        recorded, found = self._recorded(), []
        unrecorded = [] if self.names[-1] in recorded else unrecorded_results(self.folder, self.names)
        for name in self.names:
            path = self.folder / name
            if not os.path.lexists(path):
                continue
            if self._is_read(path):
                if name not in self.unused:
                    raise InputError(
                        f"{path} is an input of this run, and would be lost. Choose another --out."
                    )
            elif name in unrecorded or _digest(path) in recorded.get(name, ()):
                found.append(name)
            elif name in recorded or name not in self.unused:
                cause = (
                    "has changed since margpl wrote it" if name in recorded else "is no result of margpl's"
                )
                raise InputError(
                    f"{path} {cause}, so even --overwrite does not replace it. "
                    "Move it, or choose another --out."
                )
        return found

    def discard_earlier(self) -> None:
        swap_in(self.scratch, self.folder, (), self.earlier())


@contextlib.contextmanager
def _locked(path: Path, subject: Path) -> Iterator[None]:
    try:
        held = filelock.FileLock(path).acquire(blocking=False)
    except filelock.Timeout as error:
        raise InputError(
            f"Another run is writing {subject}. Wait for it to end, or choose another --out."
        ) from error
    with held:
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # On Windows the library removes it, once it is closed.
                path.unlink()


def clear_leftovers(folder: Path, prefix: str = "") -> None:
    """Remove the scratch folders of runs that were killed. The caller holds the lock."""
    for leftover in list(folder.glob(".*")):
        if leftover.name.startswith(prefix + UNFINISHED) and leftover.is_dir():
            shutil.rmtree(leftover)


@contextlib.contextmanager
def results_folder(
    folder: Path,
    names: Sequence[str],
    overwrite: bool,
    *,
    unused: Collection[str] = (),
    reads: Sequence[Path] = (),
    is_shared: bool = False,
) -> Iterator[Results]:
    """Hold a folder, and move what the block wrote into it if the block succeeds.

    Args:
        names: All the files that the command can write. The last vouches for the rest.
        overwrite: Whether the command's earlier results may be replaced.
        unused: The names that this run will not write. Under these, an input or a user's file may stay.
        reads: The run's inputs.
        is_shared: Hold only these names, so that runs with other names may use the folder meanwhile.
    """
    prefix = f".{names[-1]}" if is_shared else ""
    with made_if_used(folder), _locked(folder / (prefix + LOCK), folder / names[-1] if is_shared else folder):
        clear_leftovers(folder, prefix)
        with tempfile.TemporaryDirectory(prefix=prefix + UNFINISHED, dir=folder) as scratch:
            results = Results(folder, Path(scratch), folder / (prefix + RECORD), names, unused, reads)
            if earlier := results.earlier():
                if not overwrite:
                    raise InputError(
                        f"{folder / earlier[-1]} exists. Choose another --out, or pass --overwrite."
                    )
                results.note([folder / name for name in earlier])
            yield results
            earlier = results.earlier()  # Again, since a run may take hours.
            results.note([Path(scratch, name) for name in names if Path(scratch, name).exists()])
            swap_in(Path(scratch), folder, names, earlier)
            results.note([])  # Forgets the files that are gone.
