"""The options that every way into halo shares. docs/commands.md describes them."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from halo_core._values.schema import FromZero

DEFAULT_TIMEOUT = 3600.0

Positive = Annotated[float, Meta(gt=0, le=1e308, description="a number above 0")]
Count = Annotated[int, Meta(ge=1, description="a whole number above 0")]
Share = Annotated[float, Meta(ge=0, lt=1, description="a share from 0 to under 1, such as 0.02,")]


class Options(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    # What to run, and where.
    targets: tuple[str, ...] = ()
    tags: str = ""
    names: str = ""
    shard: str | None = None
    devices: tuple[str, ...] = ()
    sku: str | None = None
    variants: tuple[str, ...] = ()
    iree: str | None = None
    flags: tuple[str, ...] = ()
    tuning_spec: str | None = None
    plugins: tuple[Path, ...] = ()
    expectations: tuple[Path, ...] = ()
    config: Path | None = None
    run_flags: tuple[str, ...] = ()
    # For a target that is a file, in `iree-run-module`'s spellings.
    function: str | None = None
    inputs: tuple[str, ...] = ()
    expected: tuple[str, ...] = ()
    parameters: tuple[str, ...] = ()
    dependencies: tuple[str, ...] = ()
    atol: FromZero | None = None
    rtol: FromZero | None = None
    dims: tuple[str, ...] = ()  # For a file that is imported.
    # Checking.
    reference: str | None = None
    outputs: tuple[str, ...] = ()
    deep: bool = False
    # Timing.
    benchmark_flags: tuple[str, ...] = ()
    launches: Count | None = None
    baseline: Literal["history"] | None = None
    peer: str | None = None
    # Records.
    resume: Path | None = None
    history: Path | None = None
    labels: tuple[str, ...] = ()
    # Limits, downloads and other machines.
    timeout: Positive = DEFAULT_TIMEOUT
    deadline: Positive | None = None
    jobs: Count | None = None
    offline: bool = False
    mirrors: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    refresh: bool = False
    second_cache: str | None = None
    on: str | None = None
    cluster: str | None = None
    tls_ca_file: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None


class SideOptions(Struct, frozen=True, forbid_unknown_fields=True):
    """What sets one side of a comparison apart. The rest comes from the shared options."""

    iree: str | None = None
    variant: str | None = None
    flags: tuple[str, ...] = ()


class CompareOptions(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How a comparison is made."""

    threshold: Share = 0.02
    budget: Positive = 30.0  # Seconds of sampling for each job.
    always_measure: bool = False
    compile_only: bool = False
    evidence: Path | None = None  # Where bug report folders go; by default, the data folder.
