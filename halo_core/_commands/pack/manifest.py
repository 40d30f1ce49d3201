"""`pack.json`: the command that made a pack, from which `collect` plans the same jobs again."""

import contextlib
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import attrs
import msgspec
from msgspec import Struct, structs

from halo_core._commands.compare import task as compare
from halo_core._plan import shards
from halo_core._remote import pack as packing
from halo_core._remote.pack import Contents
from halo_core._remote.replay import PackHost
from halo_core._run.driver import Sink
from halo_core._run.session import Session
from halo_core._run.tasks import Task, Unit
from halo_core._system import files
from halo_core._system.folders import cache_folder, data_folder
from halo_core._values.errors import Unavailable, UsageError
from halo_core._values.options import CompareOptions, Options, SideOptions
from halo_core._values.schema import convert

NAME = "pack.json"
FORMAT = 2

# They say how this machine gets its files, and may hold its passwords.
_NOT_PACKED = ("deadline", "jobs", "offline", "mirrors", "find_links", "second_cache")
_NOT_REPEATED = ("--mirror=", "--find-links=", "--second-cache=")
S = TypeVar("S", Options, SideOptions)


class Sides(Struct, frozen=True):
    base: SideOptions
    head: SideOptions
    deciding: CompareOptions


class PackRequest(Struct, frozen=True, kw_only=True):
    """What the user asked to pack."""

    options: Options
    sides: Sides | None = None  # For a comparison.
    architecture: str | None = None  # Of the machine, where the device does not tell.
    directory: Path  # What the options' paths are relative to.
    again: list[str]  # The command that repeats a job, with its options.


class Manifest(Struct, frozen=True, kw_only=True):
    halo_pack: int = FORMAT
    nonce: str  # It sets apart two packs of the same jobs.
    request: PackRequest
    architecture: str
    devices: dict[str, str]  # What each `--device` came to mean.
    # By a job's label and then a program's key, the folder in `results/jobs` that has its launches.
    programs: dict[str, dict[str, str]]


def request(
    session: Session, sides: Sides | None, architecture: str | None, again: list[str]
) -> PackRequest:
    """Return a session's request, with `latest` and `nightly` as the versions that they are now."""

    def settled(value: S) -> S:
        return structs.replace(value, iree=value.iree and session.named(value.iree))

    usual = {name: getattr(Options(), name) for name in _NOT_PACKED}
    return PackRequest(
        options=structs.replace(settled(session.options), **usual),
        sides=sides and Sides(settled(sides.base), settled(sides.head), sides.deciding),
        architecture=architecture,
        directory=Path.cwd(),
        again=[word for word in again if not word.startswith(_NOT_REPEATED)],
    )


def with_packed_options(given: Mapping[str, Any], request: PackRequest) -> dict[str, Any]:
    """Return `collect`'s options, with the pack's in place of those that it lacks."""
    packed = structs.asdict(request.options)
    own = {name: value for name, value in given.items() if value or name not in packed}
    return packed | own | {"expectations": (*packed["expectations"], *given["expectations"])}


def plan(session: Session, sides: Sides | None) -> tuple[list[Unit], Task]:
    """Return a pack's jobs and their task, as `bench` or `compare` would have them."""
    if sides:
        return compare.plan(session, sides.base, sides.head, sides.deciding, timed_calls=True)
    jobs = session.plan(runs=True)
    return [(job,) for job in jobs], Task(goal="measure", launches=session.options.launches)


def encode(manifest: Manifest) -> bytes:
    return msgspec.json.format(msgspec.json.encode(manifest, enc_hook=str)) + b"\n"


def identify(data: bytes) -> str:
    """Return a pack's name, which its results carry."""
    return hashlib.sha256(data).hexdigest()[:32]


def _notes(pack: str) -> list[Path]:
    """Return the files that say that a pack was made here. Either one is enough."""
    return [data_folder() / "packs" / pack, cache_folder() / "packs" / pack]


def vouch(pack: str) -> None:
    for note in _notes(pack):
        files.replace(note, b"")


def is_pack(folder: Path) -> bool:
    path = folder / NAME
    return path.is_file() and files.read_text(path).lstrip("{ \n").startswith('"halo_pack"')


def read(folder: Path, *, trusted: bool) -> tuple[str, Manifest]:
    """Return a pack's name and manifest.

    A manifest names plugins and tools to run, so one that came back changed is refused.
    """
    if not is_pack(folder):
        raise UsageError(f"{folder} is not a pack: `halo pack -o` makes one, with a {NAME}.")
    path, data = folder / NAME, files.read_text(folder / NAME).encode()
    try:
        fields = msgspec.json.decode(data)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is damaged: {error}.") from None
    if len(fields) == 1:
        raise UsageError(f"{folder} was never finished. Run halo pack again.")
    if fields["halo_pack"] not in (1, FORMAT):
        raise UsageError(f"{folder} is from another release of halo. Collect it with that.")
    pack = identify(data)
    if not trusted and not any(note.exists() for note in _notes(pack)):
        raise UsageError(
            f"{path} was changed, or was not made here, and it can name plugins and tools to run. "
            "Copy only results/ into the original pack, or read the file and add --trust."
        )
    return pack, convert(fields, Manifest, str(path))


def plan_collected(
    session: Session, folder: Path, pack: str, made: Manifest
) -> tuple[list[Unit], Task]:
    """Return a pack's jobs, placed on the machine that ran it, and their task."""
    contents = Contents(made.architecture, made.devices, made.programs)
    timeout = made.request.options.timeout
    session.host = host = PackHost(session, folder / "results", pack, contents, timeout)
    with contextlib.suppress(Unavailable):  # Each job says so.
        session.run_name = host.run_name
    units, task = plan(session, made.request.sides)
    if made.halo_pack == 1:
        units = [[attrs.evolve(job, is_from_first_pack=True) for job in unit] for unit in units]
    if isinstance(task, compare.Comparator):  # A pack has no benchmarks of single dispatches.
        task = attrs.evolve(task, explains=False)
    return units, task


def write(session: Session, request: PackRequest, folder: Path, take: Sink) -> bool:
    """Write a pack, if any job has a program, and give `take` the record of each job's compile."""
    session.host = places = packing.Places(session)
    units, task = plan(session, request.sides)
    chosen = [units[n] for n in shards.split([unit[-1] for unit in units], session.options.shard)]
    writer = packing.Writer(session, request.architecture, folder, places, task, chosen)
    if folder.exists() and any(folder.iterdir()) and not is_pack(folder):
        raise UsageError(f"{folder} is neither empty nor a pack; give -o a folder of its own.")
    writer.clear()
    files.replace(folder / NAME, b'{"halo_pack": %d}' % FORMAT)  # Which says that it is unfinished.
    if not (contents := writer.fill(take)):
        (folder / NAME).unlink()
        return False
    data = encode(Manifest(nonce=os.urandom(8).hex(), request=request, **contents._asdict()))
    writer.write_script(identify(data))
    vouch(identify(data))
    files.replace(folder / NAME, data)
    return True
