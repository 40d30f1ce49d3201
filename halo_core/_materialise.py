"""From an artifact to a file on this machine, with the digest of its content."""

import hashlib
import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from halo_core import _sources, _urls, _xz
from halo_core._artifacts import Artifact, File, Generated, Url
from halo_core._errors import Unavailable, UsageError, nearest
from halo_core._results import Download
from halo_core._store import Entry, make_key
from halo_core._workshop import Desk, Workshop

UNPACKED_LIMIT = 2 << 30


@attrs.frozen
class Local:
    path: Path
    digest: str
    name: str  # What the user calls it.


def materialise(desk: Desk, artifact: Artifact) -> Local:
    match artifact:
        case File(path):
            local = _file(desk, path)
        case Url():
            local = _url(desk, artifact)
        case Generated():
            local = _generated(desk, artifact)
    return _unpacked(desk, local) if local.path.suffix == ".xz" else local


def local_in(entry: Entry, file: str, name: str) -> Local:
    return Local(entry.folder / file, entry.digests[file], name)


def _file(desk: Desk, path: Path) -> Local:
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise UsageError(f"{path} {problem}.")
    return Local(path, desk.shop.store.digest(path), str(path))


def _unpacked(desk: Desk, packed: Local) -> Local:
    file = "file" + _urls.suffix(packed.path.stem)

    def unpack(folder: Path) -> None:
        import lzma

        too_large = UsageError(f"{packed.name} unpacks to more than the limit of 2 GiB.")
        if _xz.stated_size(packed.path) > UNPACKED_LIMIT:
            raise too_large
        try:
            with lzma.open(packed.path) as source, (folder / file).open("wb") as out:
                while chunk := source.read(1 << 20):
                    desk.shop.supervisor.check()
                    if out.tell() + len(chunk) > UNPACKED_LIMIT:
                        raise too_large
                    out.write(chunk)
        except (lzma.LZMAError, EOFError) as error:
            raise UsageError(f"{packed.name} is not a whole xz file: {error}.") from None

    entry = desk.ensure(make_key("unpack", packed.digest, file), unpack)
    return local_in(entry, file, packed.name.removesuffix(".xz"))


def _generated(desk: Desk, generated: Generated) -> Local:
    function = generated.function
    arguments, keyed = _resolve(desk, generated.params)
    try:
        json.dumps(keyed, sort_keys=True)
    except TypeError as error:
        raise UsageError(f"params of {function} must be JSON or artifacts: {error}.") from None
    sources = _sources.own_sources(function.partition(":")[0])
    code = [hashlib.sha256(source).hexdigest() for source in sources.values()]

    def generate(folder: Path) -> None:
        desk.say("generating")
        desk.shop.workers.call(function, folder, arguments, function)

    key = make_key("generate", function, keyed, code)
    entry = desk.ensure(key, generate, "generate", source=function)
    if generated.file is None and len(entry.digests) != 1:
        written = ", ".join(entry.digests) or "nothing"
        raise UsageError(f'{function} wrote {written}; pick one file with Generated(...) / "NAME".')
    file = generated.file or next(iter(entry.digests))
    if file not in entry.digests:
        raise UsageError(f"{function} wrote no {file}.{nearest(file, entry.digests)}")
    return local_in(entry, file, f"{file} (from {function})")


def _resolve(desk: Desk, value: object) -> tuple[Any, Any]:
    """A parameter as the generator gets it, and as the key holds it."""
    if isinstance(value, Artifact):
        local = materialise(desk, value)
        return local.path, {"file": [local.digest, local.path.suffix]}
    if isinstance(value, Mapping):
        table = {key: _resolve(desk, item) for key, item in value.items()}
        keyed = [[key, pair[1]] for key, pair in table.items()]  # A generator can see the order.
        return {key: pair[0] for key, pair in table.items()}, {"table": keyed}
    if isinstance(value, list | tuple):
        pairs = [_resolve(desk, item) for item in value]
        return [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    return value, value


def first_seen(shop: Workshop, url: Url) -> str | None:
    """The digest that an unpinned URL is held to, unless it is yet to be downloaded."""
    stale = shop.refresh and url.url not in shop.refreshed
    return None if stale else shop.store.recall(make_key("pin", url.url))


def _url(desk: Desk, url: Url) -> Local:
    shop, name = desk.shop, _urls.redact(url.url)
    ending = _urls.suffix(_urls.file_name(url.url))
    file = "file" + ending
    if path := shop.network.local_path(url.url):
        local = _file(desk, path)
        _check_pin(name, local.digest, url.sha256)
        if _urls.suffix(path.name) == ending:
            return local

    def stored(digest: str, build: Any) -> Local:
        key = make_key("download", digest, ending)
        return local_in(desk.ensure(key, build, "fetch", digest, source=name), file, name)

    def download(digest: str) -> Local:
        def build(folder: Path) -> None:
            with shop.store.workspace(make_key("partial", digest)) as work:
                _fetch(desk, url, digest, work).rename(folder / file)

        return stored(digest, build)

    if url.sha256:
        return download(url.sha256)
    pin = make_key("pin", url.url)
    if digest := first_seen(shop, url):
        return download(digest)
    lender = None if shop.refresh else shop.second_cache
    if lender and (digest := lender.recall(desk, pin)):
        local = download(digest)
        shop.store.remember(pin, digest)
        return local
    with shop.store.workspace(make_key("partial", url.url)) as work:
        if digest := first_seen(shop, url):  # Another job got it meanwhile.
            return download(digest)
        data = _fetch(desk, url, None, work)
        digest = shop.store.digest(data)
        local = stored(digest, lambda folder: _move(data, folder / file))
        shop.store.remember(pin, digest)
        shop.refreshed.add(url.url)
    return local


def _move(source: Path, target: Path) -> None:
    source.rename(target)


def _check_pin(name: str, found: str, pinned: str | None) -> None:
    if pinned and found != pinned:
        raise Unavailable(f"{name} has the sha256 {found}, not {pinned}.")


def _fetch(desk: Desk, url: Url, digest: str | None, work: Path) -> Path:
    """Get the file into `work`, checked against `digest`."""
    name, data = _urls.redact(url.url), work / "data"
    source = desk.shop.network.locate(url.url)
    if source is None:
        raise Unavailable(f"{name} is not in the cache, and --offline forbids downloading it.")
    text = f"downloading {_urls.file_name(url.url)}"
    desk.say(text)
    try:
        if isinstance(source, Download):
            desk.shop.workers.call(
                "halo_core._download:download",
                work,
                {"request": source, "sha256": digest},
                f"the download of {name}",
                lambda done, total: desk.say(text, done, total),
            )
        else:
            shutil.copyfile(source, data)
            _check_pin(name, desk.shop.store.digest(data), digest)
    except Unavailable as error:
        if url.sha256 is None and digest and digest in str(error):
            hint = "It has changed since halo first saw it; `halo fetch --refresh` accepts that."
            raise Unavailable(f"{error} {hint}") from None
        raise
    return data
