"""The `halo` command."""

import gc


def main() -> None:
    # Start-up makes few cycles and many objects, and the collector's passes over them add up.
    gc.set_threshold(100_000)
    from halo_core import _cli

    try:
        _cli.main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
