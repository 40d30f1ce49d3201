"""From an artifact to a file on this machine, with the digest of its content."""

import contextlib
import hashlib
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from halo_core._build.npy import refuse_cut_npy
from halo_core._cache import urls
from halo_core._cache.leases import Cache, Leases
from halo_core._cache.store import Entry, make_key
from halo_core._system.sources import own_sources
from halo_core._values.artifacts import Artifact, File, Generated, Url
from halo_core._values.errors import Unavailable, UsageError, nearest
from halo_core._values.programs import LocalFile
from halo_core._values.results import Download

UNPACKED_LIMIT = 2 << 30

# Raises `UsageError` if a file is not whole.
FileCheck = Callable[[LocalFile], None]

# halo's own generators promise their bytes, so their keys never change: the name and the code's
# digests here are those that existing caches have.
_SEEDED = "halo_core._build.seeded"
_SEEDED_KEY = (
    "halo_core._seeded",
    [
        "95118647c2c341699bcf03f287d2877988c77dd4941ff8a4a5bd029c46a04485",
        "f5ff766148a61352014ad48791677b8237fb2bee1da1c618aaa861ebe40cfd6b",
        "3971ee00e30babbb04ff9780c0ccdae5f7c538ebda5f65acf75b43aec14b7f15",
    ],
)


def fetch(leases: Leases, artifact: Artifact, check: FileCheck = refuse_cut_npy) -> LocalFile:
    """Return the artifact as a file. A generated one that fails `check` is made anew."""
    match artifact:
        case File(path):
            local = _file(leases, path)
        case Url():
            local = _url(leases, artifact)
        case Generated():
            local = _generated(leases, artifact, check)
    return _unpacked(leases, local) if local.path.suffix == ".xz" else local


def code_key(function: str) -> tuple[str, list[str]]:
    """Return a generator's name and the digests of its code, as keys hold them."""
    module, colon, name = function.partition(":")
    if module == _SEEDED:
        return f"{_SEEDED_KEY[0]}{colon}{name}", _SEEDED_KEY[1]
    return function, [hashlib.sha256(text).hexdigest() for text in own_sources(module).values()]


def local_in(entry: Entry, file: str, name: str) -> LocalFile:
    return LocalFile(entry.folder / file, entry.digests[file], name)


def _file(leases: Leases, path: Path) -> LocalFile:
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise UsageError(f"{path} {problem}.")
    return LocalFile(path, leases.cache.store.digest(path), str(path))


def _unpacked(leases: Leases, packed: LocalFile) -> LocalFile:
    file = "file" + urls.suffix(packed.path.stem)

    def unpack(folder: Path) -> None:
        import lzma

        import xz

        too_large = UsageError(f"{packed.name} unpacks to more than the limit of 2 GiB.")
        with contextlib.suppress(xz.XZError, ValueError), xz.XZFile(packed.path) as indexed:
            if len(indexed) > UNPACKED_LIMIT:  # From its index, which `lzma` does not read.
                raise too_large
        try:
            with lzma.open(packed.path) as source, (folder / file).open("wb") as out:
                while chunk := source.read(1 << 20):
                    leases.cache.supervisor.check()
                    if out.tell() + len(chunk) > UNPACKED_LIMIT:
                        raise too_large
                    out.write(chunk)
        except (lzma.LZMAError, EOFError) as error:
            raise UsageError(f"{packed.name} is not a whole xz file: {error}.") from None

    entry = leases.ensure(make_key("unpack", packed.digest, file), unpack)
    return local_in(entry, file, packed.name.removesuffix(".xz"))


def _generated(leases: Leases, generated: Generated, check: FileCheck) -> LocalFile:
    arguments, keyed = _resolve(leases, generated.params)
    function, code = code_key(generated.function)
    try:
        key = make_key("generate", function, keyed, code)
    except TypeError as error:
        raise UsageError(f"params of {function} must be JSON or artifacts: {error}.") from None

    def generate(folder: Path) -> None:
        leases.log.say("generating")
        leases.cache.workers.call(generated.function, folder, arguments, function)

    def picked(entry: Entry) -> LocalFile:
        if generated.file is None and len(entry.digests) != 1:
            written = ", ".join(entry.digests) or "nothing"
            hint = 'pick one file with Generated(...) / "NAME"'
            raise UsageError(f"{function} wrote {written}; {hint}.")
        file = generated.file or next(iter(entry.digests))
        if file not in entry.digests:
            raise UsageError(f"{function} wrote no {file}.{nearest(file, entry.digests)}")
        return local_in(entry, file, f"{file} (from {function})")

    def check_entry(entry: Entry) -> None:
        if (local := picked(entry)).path.suffix != ".xz":
            check(local)

    return picked(leases.ensure(key, generate, "generate", check=check_entry, source=function))


def _resolve(leases: Leases, value: object) -> tuple[Any, Any]:
    """Return a parameter as the generator gets it, and as the key holds it."""
    if isinstance(value, Artifact):
        local = fetch(leases, value)
        return local.path, {"file": [local.digest, local.path.suffix]}
    if isinstance(value, Mapping):
        table = {key: _resolve(leases, item) for key, item in value.items()}
        keyed = [[key, pair[1]] for key, pair in table.items()]  # A generator can see the order.
        return {key: pair[0] for key, pair in table.items()}, {"table": keyed}
    if isinstance(value, list | tuple):
        pairs = [_resolve(leases, item) for item in value]
        return [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    return value, value


def first_seen(cache: Cache, url: Url) -> str | None:
    """Return the digest that an unpinned URL is held to, unless it is yet to be downloaded."""
    stale = cache.refresh and url.url not in cache.refreshed
    return None if stale else cache.store.recall(make_key("pin", url.url))


def _url(leases: Leases, url: Url) -> LocalFile:
    cache, name = leases.cache, urls.redact(url.url)
    ending = urls.suffix(urls.file_name(url.url))
    file = "file" + ending
    if path := cache.network.local_path(url.url):
        local = _file(leases, path)
        _check_pin(name, local.digest, url.sha256)
        if urls.suffix(path.name) == ending:
            return local

    def stored(digest: str, build: Any) -> LocalFile:
        key = make_key("download", digest, ending)
        return local_in(leases.ensure(key, build, "fetch", pinned=digest, source=name), file, name)

    def download(digest: str) -> LocalFile:
        def build(folder: Path) -> None:
            with cache.store.workspace(make_key("partial", digest)) as work:
                _fetch(leases, url, digest, work).rename(folder / file)

        return stored(digest, build)

    if url.sha256:
        return download(url.sha256)
    pin = make_key("pin", url.url)
    if digest := first_seen(cache, url):
        return download(digest)
    if cache.second and not cache.refresh and (digest := cache.second.recall(pin, leases.log)):
        local = download(digest)
        cache.store.remember(pin, digest)
        return local
    with cache.store.workspace(make_key("partial", url.url)) as work:
        if digest := first_seen(cache, url):  # Another job got it meanwhile.
            return download(digest)
        data = _fetch(leases, url, None, work)
        digest = cache.store.digest(data)
        local = stored(digest, lambda folder: _move(data, folder / file))
        cache.store.remember(pin, digest)
        cache.refreshed.add(url.url)
    return local


def _move(source: Path, target: Path) -> None:
    source.rename(target)


def _check_pin(name: str, found: str, pinned: str | None) -> None:
    if pinned and found != pinned:
        raise Unavailable(f"{name} has the sha256 {found}, not {pinned}.")


def _fetch(leases: Leases, url: Url, digest: str | None, work: Path) -> Path:
    """Get the file into `work`, checked against `digest`."""
    name, data = urls.redact(url.url), work / "data"
    source = leases.cache.network.locate(url.url)
    if source is None:
        raise Unavailable(f"{name} is not in the cache, and --offline forbids downloading it.")
    text = f"downloading {urls.file_name(url.url)}"
    leases.log.say(text)
    try:
        if isinstance(source, Download):
            urls.download_in(work, source, digest, leases.cache.workers, leases.log, text)
        else:
            shutil.copyfile(source, data)
            _check_pin(name, leases.cache.store.digest(data), digest)
    except Unavailable as error:
        if url.sha256 is None and digest and digest in str(error):
            hint = "It has changed since halo first saw it; `halo fetch --refresh` accepts that."
            raise Unavailable(f"{error} {hint}") from None
        raise
    return data
