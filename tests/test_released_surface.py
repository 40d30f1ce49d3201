"""What a release offered keeps working. `samples/surfaces/` has each one's, from `surface.py`."""

import json
import shutil
from pathlib import Path

import pytest
import surface
from support import SCALED, halo, write

import halo_core
from halo_core import Case, File, Module, seeded_tensor, seeded_weights
from halo_core._build.compiling import ENTRY_FORMAT
from halo_core._cache.store import Store

SAMPLES = Path(__file__).parent / "samples"
RELEASES = [json.loads(path.read_text()) for path in sorted(SAMPLES.glob("surfaces/*.json"))]
each_release = pytest.mark.parametrize("released", RELEASES, ids=range(len(RELEASES)))


@each_release
@pytest.mark.parametrize(
    "module",
    [
        "halo_core",
        "halo_core.hookspecs",
        "halo_core.testing",
        pytest.param("halo_core.export", marks=pytest.mark.export),
    ],
)
def test_names_keep_their_attributes_and_take_the_same_calls(released, module):
    present = surface.python(module)
    for name, old in released[module].items():
        new = present[name]
        assert set(old["attributes"]) <= set(new["attributes"]), name
        kept = [parameter for parameter in new["parameters"] if parameter in old["parameters"]]
        assert kept == old["parameters"], name
        by_position = [p for p in old["parameters"] if p[1] == "POSITIONAL_OR_KEYWORD"]
        assert new["parameters"][: len(by_position)] == by_position, name
        added = [parameter for parameter in new["parameters"] if parameter not in kept]
        assert module.endswith("hookspecs") or all(p[2] != "required" for p in added), name


@each_release
def test_commands_keep_their_options(released):
    present = surface.commands()
    for command in (key for key in released if key.split()[0] == "halo"):
        for option, (is_flag, repeats, is_required) in present[command].items():
            old = released[command].get(option, [is_flag, False, False])
            assert is_flag == old[0] and repeats >= old[1] and is_required <= old[2], option
        assert released[command].keys() <= present[command].keys(), command
    assert set(released["pytest"]) <= set(surface.pytest_options())


def keys(value, place=""):
    """Every key of a record, with the keys that lead to it."""
    if isinstance(value, list):
        return {place, *(key for item in value for key in keys(item, place))}
    if not isinstance(value, dict) or place == ".plugins":
        return {place}
    return {place, *(key for name in value for key in keys(value[name], f"{place}.{name}"))}


def test_records_keep_their_keys():
    def first(name):
        return json.loads((SAMPLES / "format1" / name).read_text().splitlines()[0])

    call = {"inputs": ["4xf32=1"], "expected": ["4xf32=2"]}
    golden = {"golden": {"toy.a": {"default": {"cpu": {"dispatches": 1}}}}}
    case = Case("toy.a", [Module(File("double.mlir"))], expectations=golden, **call)
    (passed,) = halo_core.bench(case, launches=1)
    lines = (SAMPLES / "format1/run.jsonl").read_text().splitlines()
    (old,) = (record for record in map(json.loads, lines) if record["outcome"] == "pass")
    assert keys(old) <= keys(passed)
    assert keys(first("comparison.jsonl")) <= keys(halo_core.compare(case)[0])


def test_a_released_cache_stays_warm_and_its_series_go_on(cache):
    write("scaled.mlir", SCALED)
    write("r.json", '{"seed": 0, "tensors": {"w": ["2x2xf32", 1, 2]}}')
    case = Case(
        "a.b",
        [Module(File("scaled.mlir"))],
        parameters={"model": seeded_weights(File("r.json"))},
        inputs=[seeded_tensor("2x2xf32")],
        expected=["2x2xf32=1"],
    )
    assert halo_core.check(case)[0]["workload"] == "c126ccb916cc8fb8007aae9a3e624fd8"
    assert {path.name for path in cache.glob("v1/entries/*")} >= {
        "generate-bfaf612ca03e760f22eee30a012ad0b197b72bfa",
        "generate-cab5daa1f442435b0e7e897ece85e5879ffbb964",
        "tensor-2b07a0c015ea6905879599e6d2ef1ef37ba2b486",
    }


def test_a_pack_of_format_1_is_collected():
    """Its random integers are 0 or 1, and its launches do not echo their inputs."""
    shutil.unpack_archive(SAMPLES / "format1/pack.tar.xz")
    record = halo("collect", "pack", "--trust").record
    assert record["outcome"] == "pass" and record["checks"] and record["metrics"]["latency"]


def test_each_commands_records_of_format_1_are_reported():
    run = halo("report", SAMPLES / "format1/commands.jsonl", "--html=r.html", records=False)
    assert "warning" not in run.err
    for words in ("on vmvx: found", "in-run", "(untuned)", "became wrong in bad", "1 job changed"):
        assert words in run.out


def test_a_compiles_key_changes_with_the_format_of_its_entry(cache):
    halo("compile", "double.mlir")
    with Store(cache).ensure(next(cache.glob("v1/entries/compile-*")).name, None) as entry:
        found = sorted(entry.facts), sorted(entry.digests)
    facts = ["dispatches", "seconds", "size", "transient_memory"]
    assert (ENTRY_FORMAT, *found) == (2, facts, ["module.vmfb", "statistics.json"])
