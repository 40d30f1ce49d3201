"""`--on ssh://`, through the user's own `ssh`."""

import re
from collections.abc import Iterator
from urllib.parse import unquote, urlsplit

from halo_core._values.commands import RunnerScheme
from halo_core._values.errors import UsageError
from halo_core._values.hooks import hookimpl

_KEEP_ALIVE = ("-o", "ServerAliveInterval=15")
_NAME = re.compile(r"\w[\w.@%+:-]*")


@hookimpl
def halo_runners() -> Iterator[RunnerScheme]:
    yield RunnerScheme("ssh", ssh_command)


def ssh_command(address: str) -> list[str]:
    """Return the `ssh` command for `ssh://[USER@]HOST[:PORT]`."""
    try:
        url = urlsplit(address.strip())
        port, user = url.port, unquote(url.username or "")
    except ValueError:
        url, port, user = urlsplit(""), None, ""
    # An alias in ssh's config keeps its case, which `hostname` would not.
    host = re.sub(r":\d*$", "", url.netloc.rpartition("@")[2]).strip("[]")
    is_bare = not (url.path.strip("/") or url.query or url.fragment or url.password)
    names = [host.replace("::", "0:"), *filter(None, [user])]
    if url.scheme != "ssh" or not is_bare or port == 0 or not all(map(_NAME.fullmatch, names)):
        raise UsageError("--on takes ssh://[USER@]HOST[:PORT], with no password and no path.")
    where = [*(["-p", str(port)] if port else []), f"{user}@{host}" if user else host]
    return ["ssh", "-T", *_KEEP_ALIVE, *where]
