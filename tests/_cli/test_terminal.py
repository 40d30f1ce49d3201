"""What a run shows in a terminal and in a log."""

import contextlib
import os
import pty
import random
import re
import subprocess
import termios
from pathlib import Path

import msgspec
import pytest
from saved import comparison, job, save, wrong
from support import HALO, RIGHT, halo, plugin, write

from halo_core import _commands
from halo_core._commands.compare.record import Comparison
from halo_core._console import reporting
from halo_core._reports import advice, failures, table
from halo_core._values.records import JobRecord


def on_a_terminal(*arguments, columns=80):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    data, environment = b"", {**os.environ, "TERM": "xterm"}
    with subprocess.Popen([*HALO, *arguments], stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        with contextlib.suppress(OSError):  # Linux's way to say that the other end has closed.
            while more := os.read(ours, 1 << 16):
                data += more
    os.close(ours)
    return re.sub(r"\x1b\[[\d;]*m", "", data.decode()).replace("\r\n", "\n")


def test_a_table_fits_its_terminal_and_says_once_what_every_row_shares():
    save("run.jsonl", job("a_model.with_a_long_name@mini", 12), job("toy.b", 3, dispatches=77))
    text = on_a_terminal("report", "run.jsonl", columns=60)
    assert max(map(len, text.splitlines())) <= 60
    assert text.count("golden") == text.count("cpu") == 1
    assert re.search(r"toy.b +pass +3 ms", text) and "dispatches: 77" in text
    assert halo("report", "run.jsonl", records=False).out.count("no golden") == 1


def test_a_table_of_any_width_keeps_every_word():
    chance = random.Random(0)
    for _ in range(200):
        count, width = chance.randint(1, 9), chance.randint(20, 120)
        words = ["", *(letter * chance.randint(1, 12) for letter in "abcd")]
        rows = [[f"{chance.choice(words)} {chance.choice(words)}".strip() for _ in range(count)]]
        rows += [[chance.choice([cell, chance.choice(words)]) for cell in rows[0]]]
        rows = [[f"row{number}", *row] for number, row in enumerate(rows)]
        text = table.columns([[f"h{n}" for n in range(count + 1)], *rows], width=width)
        assert max(map(len, text.splitlines())) <= width
        assert set(" ".join(map(" ".join, rows)).split()) <= set(text.replace(";", "").split())


def test_each_distinct_failure_is_shown_once_with_its_first_error_whole_and_its_log():
    error = "error: failed to legalize " + "a_long_type " * 60 + "at_last"

    def broken(case, error):
        noise = f"{case}.mlir:1:1: warning: noise\n" * 90
        log = f"iree-compile failed with status 1.\n{noise}{case}.mlir:7:3: {error}\n  %0 = op\n"
        log += f"{case}.mlir:7:3: note: see current operation: dump of {case}"
        return wrong(case, log[:2000], log=log, stage="compile")

    save("run.jsonl", broken("toy.a", error), broken("toy.b", "error: no"), broken("toy.c", error))
    err = halo("report", "run.jsonl", records=False).err
    assert err.count(f"{error}\n  %0 = op\nThe same for 1 more:\n  toy.c on cpu\n") == 1
    assert err.count("at_last") == err.count("error: no\n") == 1
    assert "noise" not in err and "dump of" not in err
    first, _ = (Path(path).read_text() for path in re.findall("The whole log: (.*)", err))
    assert "dump of toy.a" in first and "dump of toy.c" in first


def test_causes_that_differ_are_kept_apart_and_no_word_is_cut():
    messages = ["output 0 is off by 1.", "output 0 is off by 2.", "x\n" + "words " * 200]
    records = [msgspec.convert(wrong(message=text), JobRecord) for text in messages]
    assert len(failures.distinct(records)) == 3
    assert failures.excerpt(records[2]).endswith(" words ...") and failures.has_log(records[2])


def test_a_log_gets_one_line_for_each_job_and_a_real_compile_error_once():
    write("bad.mlir", "func.func @main() {\n  math.nonsense\n}")
    bad = [f"double('toy.{name}', File(HERE / 'bad.mlir'))" for name in "bc"]
    cases = plugin("double('toy.a')", *bad)
    run = halo("compile", "toy", cases, status=1, records=False)
    progress = run.err.partition("\n\n")[0].splitlines()
    assert [line[:6] for line in progress] == ["[1/3] ", "[2/3] ", "[3/3] "]
    assert run.err.count("error: custom op 'math.nonsense' is unknown") == 1
    verb = "locate"
    (line,) = re.findall(rf": (cd .* && halo {verb} toy.b .*)", run.err)
    assert line.startswith(f"cd {Path.cwd()} ") and cases in line
    quiet = halo("compile", "toy", cases, "--quiet", status=1, records=False)
    assert quiet.out == run.out and quiet.err.strip() == run.err.partition("\n\n")[2].strip()


def test_a_terminal_gets_one_live_display_unless_it_is_quiet():
    arguments = ["compile", "toy", plugin("double('toy.a')", "double('toy.b')")]
    text = on_a_terminal(*arguments)
    assert "2 of 2 done" in text and "[1/2]" not in text
    text = on_a_terminal(*arguments, "-q")
    assert "done" not in text and "\x1b" not in text


def test_quiet_keeps_warnings():
    assert "cannot fail" in halo("check", "double.mlir", *RIGHT, "--atol=8", "-q").err


@pytest.mark.parametrize(
    ("word", "is_needed"),
    [
        ("double.mlir", True),
        ("--input=4xf32=@double.mlir", True),
        ("--input=4xf32=" + "1 " * 999, False),
        ("--plugin=/", False),
        ("sdxl.vae@mini", False),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_command_needs_its_folder_only_for_a_relative_path(word, is_needed):
    assert bool(reporting.directory_for([word])) == is_needed


SHARED = {"--device", "--iree", "--flag"}
OFFERED = {"locate": SHARED, "bisect": {*SHARED, "--good", "--bad"}, "history": {"--metric"}}
OFFERED["profile"] = SHARED
GATE = {"metric": "latency", "golden": 8, "limit": 8.8, "status": "fail"}


@pytest.mark.parametrize(
    ("record", "words", "expected"),
    [
        (wrong(), "--device=cpu --launches=2", "halo locate x --device=cpu"),
        (wrong(outcome="error"), "", None),
        (job(outcome="fail", gates=[GATE]), "--device=cpu", "halo profile x --device=cpu"),
        (
            job(outcome="fail", gates=[{**GATE, "source": "history"}]),
            "--device=cpu",
            "halo history toy.a --metric=latency",
        ),
        (
            comparison(verdict="broken"),
            "--iree=1 --head=2 --head-flag=--a=b --base-flag=--c",
            "halo locate x --iree=2 --flag=--a=b",
        ),
        (comparison(), "--iree=1 --head=2", "halo bisect x --good=1 --bad=2"),
        (comparison(), "--base=1 --head=2 --head-flag=--a", "halo profile x --iree=2 --flag=--a"),
    ],
)
def test_the_next_command_takes_only_what_it_understands(record, words, expected):
    kind = Comparison if "kind" in record else JobRecord
    typed = msgspec.convert({**record, "command": ["halo", "verb", "x", *words.split()]}, kind)
    step = advice.next_step(typed, lambda name: OFFERED.get(name, ()))
    assert (step and step.command) == expected


def test_help_lists_every_command_once_under_its_question():
    text = halo("--help", records=False).out
    assert sorted(re.findall(r"^  (\w+)  ", text.partition("?")[2], re.M)) == sorted(
        _commands.every()
    )
    assert re.search(r"did it\?\n  compare .*\n  bisect ", text)


def test_the_cases_that_need_another_device_take_one_line():
    cases = plugin(
        'Case("toy.here", [Module(File("double.mlir"))])',
        *(
            f'Case("toy.{tag}", [Module(File("double.mlir"))], requires=["{tag}"])'
            for tag in ("cuda", "hip")
        ),
    )
    run = halo("compile", "toy", cases, "--quiet", records=False)
    lines = [line for line in (run.out + run.err).splitlines() if "toy.hip" in line]
    assert lines == ["Skipped 2 that need another device: toy.cuda, toy.hip"]
    assert "it needs a device" in halo("compile", "toy.hip", cases, status=2).err
