"""One HTTP download: streamed, resumed, retried and checked. It runs in a worker."""

import contextlib
import re
import shutil
import ssl
import time
from collections.abc import Iterator
from pathlib import Path

import httpx

from halo_core._errors import Absent, Unavailable
from halo_core._results import Download
from halo_core._store import sha256 as file_sha256
from halo_core._urls import origin, redact
from halo_core._workers import Progress

_ATTEMPTS = 5  # In a row, without getting further than before.
_FIRST_WAIT = 0.25
_LONGEST_WAIT = 60.0
_STALL = 60.0
_REDIRECTS = 10
_PASSING_TROUBLE = {408, 425, 429, 500, 502, 503, 504}


class _Retry(Exception):
    def __init__(self, reason: str, wait: float = 0.0) -> None:
        super().__init__(reason)
        self.wait = wait


def download(folder: Path, request: Download, sha256: str | None, progress: Progress) -> None:
    """Complete `folder/data`, going on from what an earlier try left there."""
    data = folder / "data"
    data.touch()
    furthest = failures = 0
    with httpx.Client(timeout=_STALL) as client:
        while True:
            try:
                resumed = _transfer(client, request, data, sha256 is not None, progress)
                if sha256 is None or (found := file_sha256(data)) == sha256:
                    return
                data.write_bytes(b"")
                if resumed:
                    raise _Retry("the file changed while it was being resumed")
                raise _refusal(request, f"its sha256 is {found}, not {sha256}")
            except (httpx.InvalidURL, httpx.UnsupportedProtocol) as error:
                raise _refusal(request, str(error)) from None
            except httpx.LocalProtocolError:  # Its text may quote a header, and so a token.
                raise _refusal(request, "a request header is malformed") from None
            except (_Retry, httpx.RequestError) as error:
                size = data.stat().st_size
                failures = 1 if size > furthest else failures + 1
                furthest = max(size, furthest)
                if failures == _ATTEMPTS or isinstance(error.__context__, ssl.SSLError):
                    reason = str(error) or type(error).__name__
                    raise _refusal(request, f"{reason} (tried {failures} times)") from None
                asked = error.wait if isinstance(error, _Retry) else 0.0
                time.sleep(min(_LONGEST_WAIT, max(asked, _FIRST_WAIT * 2 ** (failures - 1))))


def _refusal(request: Download, reason: str) -> Unavailable:
    return Unavailable(redact(f"cannot download {request.url}: {reason}."))


@contextlib.contextmanager
def _get(
    client: httpx.Client, request: Download, headers: dict[str, str]
) -> Iterator[httpx.Response]:
    """Follow redirects here, since httpx would pass on any header but Authorization."""
    url = request.url
    for _ in range(_REDIRECTS):
        own = request.headers if origin(url) == origin(request.url) else {}
        with client.stream("GET", url, headers={**headers, **own}) as response:
            if response.next_request is None:
                yield response
                return
            url = str(response.next_request.url)
    raise _refusal(request, "too many redirects")


def _transfer(
    client: httpx.Client, request: Download, data: Path, pinned: bool, progress: Progress
) -> bool:
    """One try at the rest of the file. Returns whether it built on an earlier part."""
    version_file = data.with_name("version")
    version = version_file.read_text() if version_file.exists() else ""
    # With neither a pin nor a version, nothing would show that two parts are of one file.
    have = data.stat().st_size if pinned or version else 0
    headers = {"Accept-Encoding": "identity"}
    if have:
        headers |= {"Range": f"bytes={have}-"} | ({"If-Range": version} if version else {})
    with _get(client, request, headers) as response:
        status = response.status_code
        if status in _PASSING_TROUBLE:
            asked = response.headers.get("Retry-After", "")
            raise _Retry(f"HTTP {status}", float(asked) if asked.isdecimal() else 0.0)
        span = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
        if status == 200:
            have, length = 0, response.headers.get("Content-Length")
            total = int(length) if length and "Content-Encoding" not in response.headers else None
            data.write_bytes(b"")
            version_file.write_text(_version(response))
        elif status == 206 and span and int(span[1]) == have and _version(response) == version:
            total = int(span[2])
        elif status in (206, 416):
            data.write_bytes(b"")
            raise _Retry("the server cannot resume it")
        elif status == 404:
            raise Absent(str(_refusal(request, f"HTTP 404 {response.reason_phrase}")))
        else:
            hint = "; it may need a token" if status in (401, 403) else ""
            raise _refusal(request, f"HTTP {status} {response.reason_phrase}{hint}")
        if total and total - have > (free := shutil.disk_usage(data).free):
            space = f"it needs {total - have:,} bytes of disk space, and {free:,} are free"
            raise _refusal(request, f"{space}. Try `halo cache prune`")
        with data.open("ab") as out:
            shown = 0.0
            for chunk in response.iter_bytes():
                out.write(chunk)
                if time.monotonic() - shown > 0.1:
                    shown = time.monotonic()
                    progress(out.tell(), total)
            if total is not None and out.tell() != total:
                raise _Retry(f"only {out.tell():,} of {total:,} bytes came")
    return have > 0


def _version(response: httpx.Response) -> str:
    """What If-Range accepts: a strong ETag, or else a date."""
    etag: str = response.headers.get("ETag", "W/")
    return response.headers.get("Last-Modified", "") if etag.startswith("W/") else etag
