"""Reading the text files that people write."""

from pathlib import Path

from halo_core._errors import UsageError

CONFIG_LIMIT = 16 << 20


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(CONFIG_LIMIT + 1)
        if len(data) > CONFIG_LIMIT:
            raise UsageError(f"{path} is larger than the limit of 16 MiB.")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 (byte {error.start}); save it as UTF-8.") from None
