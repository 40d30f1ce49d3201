"""`https://`, `http://`, `hf://` and `file://`."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from halo_core._errors import UsageError
from halo_core._results import Download, Fetcher
from halo_core._values import hookimpl


@hookimpl
def halo_fetchers() -> Iterator[Fetcher]:
    yield Fetcher("https", Download)
    yield Fetcher("http", Download)
    yield Fetcher("hf", _hub)
    yield Fetcher("file", _file, needs_network=False)


def _hub(url: str) -> Download:
    found = re.fullmatch(r"hf://((?:datasets/)?[^/@]+/[^/@]+)(?:@([^/]+))?/(.+)", url)
    if not found:
        raise UsageError("an hf:// URL is written hf://OWNER/REPO[@REVISION]/PATH.")
    repository, revision, path = found.groups()
    endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    token = os.environ.get("HF_TOKEN", "").strip()
    return Download(
        f"{endpoint}/{repository}/resolve/{revision or 'main'}/{path}",
        {"Authorization": f"Bearer {token}"} if token else {},
    )


def _file(url: str) -> Path:
    parts = urlsplit(url)
    if parts.netloc not in ("", "localhost"):
        raise UsageError(f"{url} names a host; a local file is written file:///PATH.")
    return Path(unquote(parts.path))
