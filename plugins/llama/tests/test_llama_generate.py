"""`llama.generate`: its lengths, its metrics, and the cache faults that its checks must catch."""

import lzma
import re
import subprocess
import sys
from pathlib import Path

import attrs
import numpy as np
import pytest

from halo_core import File, Output, UsageError, bench, check, compare, list_cases, testing
from halo_plugin_llama import _texts


def edited(case, folder, old, new):
    [module] = case.modules
    text = lzma.decompress(module.source.path.read_bytes()).decode()
    assert text.count(old) == 1
    (path := folder / "edited.mlir").write_text(text.replace(old, new))
    return attrs.evolve(case, modules=[attrs.evolve(module, source=File(path))])


def written_off_by_one(case, folder, operation):
    """Decode steps, whose first position is above 0, write to the row before or after theirs."""
    new = f"""%right = arith.addi %base, %first : index
    %c1 = arith.constant 1 : index
    %shift = arith.minui %first, %c1 : index
    %row = arith.{operation} %right, %shift : index"""
    return edited(case, folder, "%row = arith.addi %base, %first : index", new)


def stale(case, folder):
    """A decode step reads its own new row, but the next finds the cache as the prefill left it."""
    last = 30 if case.edition == "small" else 2
    new = f"""%is_prefill = arith.cmpi eq, %first, %c0 : index
    %kept = arith.select %is_prefill, %cache{last}, %cache0 : !cache
    util.global.store %kept, @cache"""
    return edited(case, folder, f"util.global.store %cache{last}, @cache", new)


def test_lengths_share_one_compile():
    shapes = ["", "_1x1", "_7x3_cache10", "_1000x24", "_33x5_cache10240"]
    records = check(*(f"llama.generate{shape}@mini" for shape in shapes), jobs=1)
    assert [record["outcome"] for record in records] == ["pass"] * len(shapes)
    steps = [step for record in records[1:] for step in record["steps"]]
    assert [step["cached"] for step in steps if step["name"] == "compile"] == [True] * 4


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("llama.generate_32", "PROMPTxNEW"),
        ("llama.generate_-1x4@small", "PROMPTxNEW"),
        ("llama.generate_0x4", "at least 1"),
        ("llama.generate_30x3_cache32", "needs 33 tokens, and the cache holds 32"),
        ("llama.generate_1024x1_cache4096", "the reference has 1024"),
        ("llama.generate_4x4_cache999999", "at most 131072"),
    ],
)
def test_bad_lengths_are_explained(target, words):
    with pytest.raises(UsageError, match=words):
        list_cases(target)


def test_greedy_steps_read_the_token_that_the_step_before_made(tmp_path):
    case = testing.case("llama.generate@mini")

    def run(forced):
        np.save(path := tmp_path / f"{forced[0]}.npy", forced)
        prompt, _, *rest = case.inputs
        return testing.outputs(attrs.evolve(case, inputs=[prompt, File(path), *rest]))

    tokens, logits = run(np.full(32, -1))
    assert np.array_equal(tokens, logits.argmax(-1)) and len(set(tokens)) > 1
    assert np.array_equal(run(tokens)[1], logits)


@pytest.mark.parametrize("operation", ["subi", pytest.param("addi", marks=pytest.mark.full)])
def test_a_cache_written_one_position_off_fails(operation, tmp_path):
    case = testing.case("llama.generate@mini")
    (_, right), (tokens, logits) = map(
        testing.outputs, (case, written_off_by_one(case, tmp_path, operation))
    )
    assert np.array_equal(logits[0], right[0])
    # Rows that were never written may hold NaN, and the limits must not depend on that.
    assert not testing.accepts(case, [tokens, np.where(np.isfinite(logits), logits, right)])


@pytest.mark.slow
def test_a_stale_cache_fails_from_the_second_decode_step(tmp_path):
    case = testing.case("llama.generate@mini")
    (_, right), (tokens, logits) = map(testing.outputs, (case, stale(case, tmp_path)))
    assert np.array_equal(logits[:2], right[:2])
    assert not testing.accepts(case, [tokens, np.where(np.isfinite(logits), logits, right)])


def test_no_step_allocates_another_cache():
    """IREE copies a tensor into a new buffer, so a copy would show in the bytes allocated."""
    [record] = check("llama.generate_4x9_cache131072@mini", devices="cpu-sync")
    [argv] = (step["argv"] for step in record["steps"] if step["name"] == "run")
    tool, *arguments = (word for word in argv if not word.startswith("--output"))
    argv = [Path(sys.executable).with_name(tool), *arguments, "--print_statistics"]
    done = subprocess.run(argv, capture_output=True, text=True, check=True)
    allocated = sum(map(int, re.findall(r"(\d+)B allocated", done.stderr)))
    assert allocated // (131072 * 2 * 2 * 2 * 64 * 2) == 1


def test_each_phase_is_timed_alone_and_can_be_gated(tmp_path):
    (goldens := tmp_path / "goldens.toml").write_text("""
        [golden."llama.generate@mini".default]
        lab.time_to_first_token = 1e9
        lab.decode_tokens_per_second = 1e12
    """)
    [record] = bench("llama.generate@mini", launches=1, expectations=goldens, sku="lab")
    assert record["outcome"] == "fail"
    assert "decode_tokens_per_second" in record["message"]
    assert "time_to_first_token" not in record["message"]
    names = {"time_to_first_token", "decode_tokens_per_second"}
    assert {gate["metric"] for gate in record["gates"]} == names
    assert all(record["metrics"][name]["samples"] for name in names)


def test_compare_judges_each_phase():
    assert {
        record["case"]: record["verdict"]
        for record in compare("llama.generate@mini", head_variant="default", base_variant="default")
    } == {f"llama.generate{phase}@mini": "same" for phase in ("", ".first_token", ".decode")}


def test_differing_text_shows_both_and_the_step():
    def rows(*tokens):
        return np.array([np.frombuffer(token.encode().ljust(8, b"\0"), "i1") for token in tokens])

    expected, actual = rows("The", " café", " is", " open"), rows("The", " café", " was", " shut")
    finding = _texts.same_text(Output(actual=actual, expected=expected, element="i8"))
    assert (finding.error, finding.passed) == (2, False)
    assert "step 3 of 4" in finding.detail
    assert "'The café is open'" in finding.detail and "'The café was shut'" in finding.detail


@pytest.mark.hub
def test_the_trained_model_writes_pytorchs_tokens():
    for record in check("llama.generate@small", "llama.generate_20x20@small"):
        assert record["outcome"] == "pass", record["message"]
        assert "same_text" in {row["name"] for row in record["checks"]}


@pytest.mark.hub
@pytest.mark.full
def test_a_fault_in_the_trained_models_cache_changes_its_text(tmp_path):
    [record] = check(written_off_by_one(testing.case("llama.generate@small"), tmp_path, "subi"))
    assert "the text first differs at step" in record["message"]
