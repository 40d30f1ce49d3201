"""GPUs, with no GPU: IREE's real runtime loads `driver.c` in place of the vendors' libraries."""

import re
import subprocess
from pathlib import Path

import pytest
from support import IREE, RIGHT, build_folder, halo, needs, plugin, timer

MI300X = "AMD Instinct MI300X,gfx942:sramecc+:xnack-"
W7900 = "AMD Radeon PRO W7900,gfx1100"
H100, A100 = "NVIDIA H100 80GB HBM3,9.0", "NVIDIA A100-SXM4-40GB,8.0"
SECOND = "://GPU-a1a1a1a1-a1a1-a1a1-a1a1-a1a1a1a1a1a1"


@pytest.fixture(scope="module")
def drivers(tmp_path_factory):
    needs("gcc", "gcc")
    folder, source = tmp_path_factory.mktemp("drivers"), Path(__file__).with_name("driver.c")
    wanted = re.findall(rb"hip[A-Z]\w+(?=\0)", IREE.tool("iree-run-module").read_bytes())
    rest = (f"__attribute__((weak)) int {n.decode()}() {{ return other(); }}" for n in set(wanted))
    (folder / "rest.c").write_text("\n".join(["int other(void);", *rest]))
    library = folder / "libcuda.so"
    argv = [
        "gcc",
        "-shared",
        "-fPIC",
        source,
        folder / "rest.c",
        "-ldl",
        "-o",
        library,
    ]
    subprocess.run(argv, check=True)
    (folder / "libamdhip64.so").symlink_to(library)
    return folder


@pytest.fixture
def having(drivers):
    """Returns the environment of a machine with these cards, and no `nvidia-smi`."""

    def environment(*cards, **more):
        own = {"CARDS": ";".join(cards), "OPENED": str(Path("opened").absolute())}
        return {"LD_LIBRARY_PATH": str(drivers), **own, **more}

    return environment


def detect(device, environment, status=0):
    return halo("fetch", "double.mlir", f"--device={device}", status=status, **environment).record


@pytest.mark.parametrize(
    ("choice", "cards", "device", "sku"),
    [
        ("hip", [MI300X], "hip-gfx942", "mi300x"),
        ("hip:1", [MI300X, W7900], "hip-gfx1100", "pro-w7900"),
        ("hip", [MI300X.replace(",", " VF,")], "hip-gfx942", "mi300x"),
        ("hip", ["AMD Radeon 890M,gfx1150"], "hip-gfx1150", "890m"),
        ("cuda", [H100], "cuda-sm89", "h100-80gb-hbm3"),
        ("cuda:1", [H100, A100], "cuda-sm80", "a100-sxm4-40gb"),
        ("cuda", ["GRID A100-4C,8.0"], "cuda-sm80", "grid-a100-4c"),
        ("cuda", ["Orin,8.7"], "cuda-sm87", "orin"),
        ("cuda", ["NVIDIA B200,10.0"], "cuda-sm89", "b200"),
    ],
)
def test_a_card_is_detected(having, choice, cards, device, sku):
    record = detect(choice, having(*cards))
    assert (record["device"], record["machine"]["sku"]) == (device, sku)


@pytest.mark.parametrize(("driver", "card"), [("hip", MI300X), ("cuda", H100)])
def test_no_card_is_said_once_with_its_cause(having, driver, card):
    title, cases = driver.upper(), plugin(*(f"double('toy.{name}')" for name in "abc"))
    for environment, cause in (
        ({}, f"IREE could not load the {title} runtime"),
        (having(), "its driver lists none"),
        (having(card, FAILING="Init"), "its driver failed: .*(HIP|CUDA)_ERROR_UNKNOWN"),
    ):
        run = halo("bench", "toy", cases, f"--device={driver}", status=3, **environment)
        assert [record["outcome"] for record in run.records] == ["error"] * 3
        assert len(re.findall(rf"no {title} device found \({cause}", run.err)) == 1, run.err
    assert f"no {driver}:1" in detect(f"{driver}:1", having(card), status=3)["message"]


def test_a_driver_that_fails_halfway_gives_no_card(having):
    record = detect("hip", having(MI300X, FAILING="GetDeviceProperties"), status=3)
    assert "its driver failed" in record["message"]


@pytest.mark.parametrize(("driver", "card"), [("hip", MI300X), ("cuda", A100)])
def test_the_runtime_opens_the_chosen_card(having, driver, card):
    options = (*RIGHT, f"--device={driver}:1")
    record = halo("check", "double.mlir", *options, status=None, **having(card, card)).record
    assert set(Path("opened").read_text().split()) == {"1"} and record["command"][3].endswith(":1")
    # Where HIP refuses, IREE's own clean-up crashes.
    assert record["outcome"] == "error" or (driver == "hip" and "crashed" in record["message"])


def on_the_cpu(ms):
    """A device whose tools note their arguments. Then one runs on the CPU, and one takes `ms`."""
    note = f'case "$1" in --device=*) echo "$@" >> {Path.cwd()}/log;; *) exec "$REAL" "$@";; esac;'
    build = build_folder(
        iree_run_module=f'{note} shift; exec "$REAL" --device=local-task "$@"',
        iree_benchmark_module=note + timer(ms),
    )
    code = """
        @hookimpl
        def halo_devices():
            flags = ["--iree-hal-target-backends=vmvx"]
            yield Device("card", "hip", tags={"gfx1151"}, compile_flags=flags)
    """
    return build, plugin("double('toy.a@mini')", "double('toy.a@full')", code=code)


def launches():
    lines = Path("log").read_text().splitlines()
    Path("log").unlink()
    assert all(line.startswith(f"--device=hip{SECOND} ") for line in lines)
    return [dict(re.findall(r"--(\w+)=(\S+)", line)) for line in lines if "benchmark" in line]


@pytest.mark.parametrize(("ms", "repetitions", "calls"), [(0.5, "10", "8x"), (2500, "4", "1x")])
def test_a_gpu_is_warmed_up_and_timed_by_its_calls_own_time(having, ms, repetitions, calls):
    environment = having(MI300X, "AMD Radeon 8060S,gfx1151")
    options = (*on_the_cpu(ms), "--device=card", "--launches=1")
    local = halo("bench", "toy.a@full", *options, **environment).record
    last = launches()[-1]
    assert (last["benchmark_repetitions"], last["benchmark_min_time"]) == (repetitions, calls)
    assert (last["benchmark_min_warmup_time"], last["device_allocator"]) == ("3", "caching")
    halo("bench", "toy.a@mini", *options, **environment)
    assert "device_allocator" not in launches()[-1]

    halo("pack", "toy.a@full", *options, "-okit", records=False)
    subprocess.run("kit/run.sh", env={"HALO_LOCK_DIR": "locks", **environment}, check=True)
    files = {"module": "", "input": ""}
    assert launches()[-1] | files == last | files
    assert halo("collect", "kit").record["machine"] == local["machine"]


def test_a_chip_that_the_compiler_accepts_is_a_device():
    names = ("hip-gfx1150", "sm_87", "cuda-sm70")
    run = halo("compile", "double.mlir", *(f"--device={name}" for name in names))
    assert {record["device"] for record in run.records} == {"hip-gfx1150", "cuda-sm87", "cuda-sm70"}
    assert "runs cuda-sm89" in halo("compile", "double.mlir", "--device=sm_90", status=2).err
    assert "lacks gfx999" in halo("compile", "double.mlir", "--device=hip-gfx999", status=2).err


def test_a_compiler_that_lacks_the_newest_ptx_falls_back(having):
    build = build_folder(iree_compile='case "$*" in *sm_12*) exit 1;; esac')
    run = halo("compile", "double.mlir", "--device=cuda", build, **having("NVIDIA RTX 5090,12.0"))
    assert run.record["device"] == "cuda-sm89"


def test_a_card_that_is_out_of_memory_is_nobodys_fault(having):
    rule = "{'xfail': [{'case': 'toy.a', 'stage': 'run', 'reason': 'It crashes.'}]}"
    cases = plugin(f"double('toy.a', expectations={rule})")
    record = halo("check", "toy", cases, "--device=hip", status=3, **having(MI300X, FULL=1)).record
    assert (record["outcome"], record["cause"]) == ("error", "environment")
    assert "the card is out of memory" in record["message"]


def test_the_path_of_the_drivers_library_reaches_detection_here_and_in_a_pack(having, drivers):
    machine, flag = {**having(MI300X), "LD_LIBRARY_PATH": ""}, f"--hip_dylib_path={drivers}"
    assert halo("fetch", "double.mlir", "--device=hip", flag, **machine).record["machine"]["gpu"]
    halo("pack", "double.mlir", *RIGHT, "--device=hip-gfx942", flag, "-okit", records=False)
    subprocess.run("kit/run.sh", env={**machine, "HALO_LOCK_DIR": "locks"}, check=True)
    assert Path("opened").read_text().split() == ["0"]


@pytest.mark.parametrize(
    "options",
    [
        ["--device=hip", "--hip_default_index=1"],
        ["--device=hip:1", "--hip_default_index=0"],
        [f"--device=hip{SECOND}"],
        [f"--device=hip{SECOND.replace('-a', 'a').replace('GPU', 'GPU-')}"],
    ],
)
def test_a_card_is_picked_as_irees_tools_would(having, options):
    run = halo("check", "double.mlir", *RIGHT, *options, status=3, **having(W7900, MI300X, FULL=1))
    assert (run.record["device"], Path("opened").read_text().split()) == ("hip-gfx942", ["1"])


def test_an_unknown_uuid_gets_the_list_of_cards(having):
    assert "hip://GPU-a0a0" in detect(f"hip{SECOND}", having(MI300X), status=3)["message"]
