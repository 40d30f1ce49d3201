"""The page, used in Chromium as a person would use it. One browser serves every test."""

import contextlib
import re
import shlex
from pathlib import Path

import programs
import pytest
from browser import chromium
from saved import comparison, job, runs, save, wrong
from support import RIGHT, halo, needs, write

pytestmark = [pytest.mark.browser, pytest.mark.xdist_group("browser")]

ROWS = "#jobs tbody th"
RELEASE = {"toolchain": {"version": "3.9.0"}}
LOG = "iree-compile failed with status 1.\n" + "a.mlir:1:1: warning: noise\n" * 40
LOG += "a.mlir:7:3: error: failed to distribute the matmul\n"


def sized(case, latency, size, **fields):
    record = job(case, latency, **RELEASE, **fields)
    record["metrics"]["binary_size"]["value"] = size
    return record


def side(version, latency, *flags):
    return {
        "label": version,
        "latency_ms": latency,
        "toolchain": {"version": version},
        "commands": [["iree-compile", "a.mlir", "--shared-flag", *flags]],
    }


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """The address of a page with every section and every outcome, of a run that is incomplete."""
    folder = tmp_path_factory.mktemp("page")
    where = {"machine": {"sku": "box", "host": "rig7"}, **RELEASE}
    past = [
        job("toy.big", time, labels=[f"c{n}"], time=f"2019-05-{10 + n}T12:00+02:00", **where)
        for n, time in enumerate([600] * 6 + [1200] * 6)
    ]
    info = {"corpus": "k.all", "corpus_size": 4, "flops": 1e7}
    records = [
        sized("toy.big", 1200, 900),
        sized("toy.small", 9, 3 << 20),
        sized("toy.middle", 80, 5 << 10, device="gpu"),
        wrong(command=["halo", "check", "my a.mlir", "--launches=2"], directory="/runs/one"),
        wrong("toy.broken", LOG, stage="compile", checks=[]),
        wrong("toy.known", "a known bug\nits log", outcome="xfail"),
        job("toy.unfit", None, outcome="skip", message="it needs hip."),
        *(job(f"k.{n}", 1.0 + n, info={**info, "bytes": 10**n}, run="1") for n in range(3)),
        comparison(
            "net.slow",
            warnings=["base: --new-flag is left out"],
            base=side("3.2.0", 2, "--old-flag"),
            head=side("3.14.0", 3),
            command=["halo", "compare", "net.slow", "--base=3.2.0", "--strict"],
        ),
    ]
    with contextlib.chdir(folder):
        runs(*past)
        save("run.jsonl", *records), save("empty.jsonl")
        files = ["run.jsonl", "empty.jsonl", "--history=data/history", "--html=r.html"]
        halo("report", *files, records=False, HALO_DATA_DIR="data")
    return (folder / "r.html").as_uri()


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program = needs("chromium", "chromium")
    with chromium(program, tmp_path_factory.mktemp("profile")) as tab:
        yield tab


@pytest.fixture
def tab(browser, page):
    browser.open(page)
    yield browser
    assert browser.seen("Runtime.exceptionThrown", "Log.entryAdded") == []
    assert len(browser.seen("Network.requestWillBeSent")) == 1


def test_the_first_screen_has_the_date_the_releases_and_each_failure_with_its_reason(tab):
    (header,) = tab.texts("header")
    for fact in (" UTC", "IREE: 3.9.0", "Base IREE: 3.2.0", "Head IREE: 3.14.0", "Incomplete"):
        assert fact in header
    reasons = "#failures .reason"
    assert tab.texts(reasons) == ["output 0 is off.", "error: failed to distribute the matmul"]
    assert all(box["bottom"] < 800 for box in tab.boxes(f"{reasons}, #failures .command"))
    assert tab.value("document.querySelector('section').id") == "failures"
    assert tab.texts("body")[0].count("no golden") == 1


def test_a_command_is_copied_with_the_folder_that_it_needs(tab):
    advised, again = tab.texts("#failure-0 .command code")
    assert again == "cd /runs/one && halo check 'my a.mlir' --launches=2"
    assert "halo check" not in advised and "'my a.mlir'" in advised and "launches" not in advised
    tab.tab_to("#failure-0 .command button")
    tab.press("Enter")
    assert tab.texts("#failure-0 button") == ["Copied", "Copy"]
    tab.value("document.getElementById('name').focus()")
    tab.send("Input.dispatchKeyEvent", type="keyDown", commands=["paste"])
    assert tab.each("#name", "e.value") == [advised]


def test_the_url_keeps_the_filters_the_sort_and_the_open_job(tab):
    tab.type("#name", "CPU toy")
    tab.choose("#outcome", "fail")
    tab.click("#jobs th button")
    tab.click("#failure-1 summary")
    tab.click("#jobs a")
    tab.open(tab.value("location.href"), height=300)
    assert tab.texts(ROWS) == ["toy.broken", "toy.wrong"]
    assert tab.each("nav [name]", "e.value") == ["CPU toy", "fail", ""]
    assert tab.value("document.activeElement.parentElement.id") == "failure-1"
    assert tab.boxes("nav")[0]["bottom"] <= tab.boxes("#failure-1[open]")[0]["top"] < 150


def test_a_url_from_another_page_hides_nothing(tab, page):
    tab.open(f"{page}#outcome=gone&sort=jobs:99:up&open=%22]")
    assert len(tab.texts(ROWS)) == 7


def test_the_count_covers_every_section_and_an_empty_result_says_so(tab):
    tab.type("#name", "net")
    assert tab.texts("#count") == ["1 of 1 comparisons"] and not tab.texts("#empty")
    tab.type("#name", "distribute matmul")
    assert tab.texts("#count") == ["1 of 2 failures, 1 of 7 jobs"]
    tab.type("#name", "net toy")
    assert tab.texts("#empty")[0].startswith("Nothing matches")
    tab.click("#empty button")
    assert len(tab.texts(ROWS)) == 7 and not tab.texts("#empty")


def test_an_outcome_keeps_the_trends_and_corpora_of_its_jobs(tab):
    tab.choose("#outcome", "pass")
    assert tab.texts("#count") == ["1 of 1 trends, 1 of 1 corpora, 3 of 3 kernels, 3 of 7 jobs"]
    assert "3 pass, 1 not run" in tab.texts("#corpora figcaption")[0]
    for outcome, note in (("xfail", "a known bug"), ("skip", "it needs hip.")):
        tab.choose("#outcome", outcome)
        assert tab.texts("#jobs .notes") == [note] and not tab.texts("figure.trend, #trends")


def test_columns_sort_by_value_across_units_with_empty_cells_last(tab):
    tab.tab_to("#jobs th:nth-child(4) button")
    tab.press("Enter")
    assert tab.texts(ROWS)[:3] == ["toy.small", "toy.middle", "toy.big"]
    tab.press("Enter")
    assert tab.texts(ROWS)[:3] == ["toy.big", "toy.middle", "toy.small"]
    tab.click("#jobs th:nth-child(6) button")
    assert tab.texts("#jobs td:nth-child(6)") == ["900 B", *["2 KiB"] * 4, "5 KiB", "3 MiB"]
    tab.click("#matrix th:nth-child(2) button")
    assert tab.texts("#matrix tbody th")[:2] == ["toy.small", "toy.big"]
    assert len(tab.texts("[aria-sort]")) == 1


def test_a_trend_has_an_axis_and_gives_each_point_to_a_mouse_a_finger_and_the_keys(tab, page):
    first = ["600 ms, 2019-05-10 10:00 UTC (c0), IREE 3.9.0, rig7"]
    assert tab.texts(".trend .level") == ["600 ms", "900 ms", "1,200 ms"]
    tab.hover(".trend", 0.17)
    assert tab.texts("#trends output") == first
    tab.open(page, width=375)
    tab.tap(".trend", 0.17)
    assert tab.texts("#trends output") == first
    tab.open(page)
    tab.tab_to(".trend")
    tab.press("ArrowLeft")
    assert tab.texts("#trends output")[0].startswith("1,200 ms, 2019-05-21 10:00 UTC (c11)")
    tab.press("Home")
    assert tab.texts("#trends output") == first


def test_a_comparison_explains_its_numbers_and_gives_its_flags_and_a_next_step(tab):
    assert tab.texts(".flags") == ["Only the base has --old-flag"]
    assert tab.texts(".command code")[-2] == "halo bisect net.slow --good=3.2.0 --bad=3.14.0"
    warning, note = tab.texts("#comparisons .note")
    assert warning == "base: --new-flag is left out"
    assert "in pairs" in note and "longer than the whole model" in note


def test_the_roofline_follows_dark_mode_and_names_its_points(tab, page):
    tab.open(page, scheme="dark")
    assert tab.each("body", "getComputedStyle(e).backgroundColor") == ["rgb(20, 23, 28)"]
    assert set(tab.each(".roofline text", "getComputedStyle(e).fill")) == {"rgb(154, 163, 174)"}
    tab.hover(".roofline g circle:nth-child(2)")
    assert tab.texts("#roofline output") == ["k.1 on cpu: 5 GFLOP/s at 1,000,000 FLOP/B"]
    tab.type("#name", "k.2")
    tab.hover(".roofline g circle:nth-child(3)")
    assert len(tab.boxes(".roofline g circle")) == 1 and "k.2" in tab.texts("#roofline output")[0]


def test_search_finds_what_the_page_shows_and_typing_does_not_scroll(tab, page):
    for words in ("toy.broken on cpu", "at compile"):
        tab.type("#name", words)
        assert tab.texts("#failures b") == ["toy.broken on cpu"]
    tab.type("#name", "3.9.0 small")
    assert tab.texts(ROWS) == ["toy.small"]
    tab.type("#name", "3.14.0")
    assert tab.texts("#count") == ["1 of 1 comparisons"]
    assert tab.texts("#sections a") == ["Comparisons"]
    tab.open(page, height=400)
    tab.click("#sections a[href='#trends']")
    assert 0 < tab.boxes("#trends")[0]["top"] < 100 < (before := tab.value("scrollY"))
    tab.value("document.getElementById('name').focus({preventScroll: true})")
    tab.send("Input.insertText", text=" ")
    tab.settle()
    assert tab.value("scrollY") == before


def test_simulated_jobs_have_a_section_with_their_counts(tab):
    record = job("toy.sim", None, device="hip", runner="simulator")
    record["metrics"]["barriers"] = {"value": 12, "unit": "count"}
    shown(tab, save("s.jsonl", record))
    assert "No card ran" in tab.texts("#simulator .note")[0]
    assert tab.texts("#simulator td[data-label=Barriers]") == ["12"]


def test_on_a_phone_nothing_is_cut_off_or_covered(tab, page):
    tab.open(page, width=375, height=667)
    assert tab.value("document.documentElement.scrollWidth") == 375
    assert max(box["right"] for box in tab.boxes("td, th, .command *, figure, .ratio")) <= 375
    tab.click("#jobs a")
    top = tab.boxes("#failure-0")[0]["top"]
    assert tab.boxes("nav")[0]["bottom"] <= top and -1 < top < 100


def test_two_thousand_jobs_are_filtered_and_sorted(tab, tmp_path):
    jobs = [job(f"toy.{n}", n + 1, device=d) for n in range(1000) for d in ("cpu", "gpu")]
    save("run.jsonl", *jobs[:-1], wrong("toy.999", device="gpu"))
    halo("report", "run.jsonl", "--html=r.html", records=False)
    tab.open((tmp_path / "r.html").as_uri())
    tab.choose("#device", "gpu")
    assert tab.texts("#count") == ["1 of 1 failures, 1000 of 2000 jobs"]
    tab.type("#name", "TOY.99")
    tab.click("#jobs th:nth-child(4) button")
    assert tab.texts(ROWS) == ["toy.99", *(f"toy.{n}" for n in range(990, 1000))]
    assert len(tab.texts("#matrix tbody tr")) == 11


def shown(tab, *files, **more):
    halo("report", *files, "--html=r.html", records=False)
    tab.open(Path("r.html").absolute().as_uri(), **more)


def test_a_real_profile_is_sorted_searched_and_fits_a_phone(tab):
    write("m.mlir", programs.with_square_matmul(512))
    profile = ("profile", "m.mlir", "--launches=1")
    halo(*profile, "--input=512x512xf32=0.01", "--json=a.jsonl", records=False)
    failing = ("double.mlir", RIGHT[0], "--expected_output=4xf32=0")
    halo("profile", *failing, "--json=b.jsonl", records=False, status=1)
    shown(tab, "a.jsonl", "b.jsonl")
    names = "#profile-1 tbody code"
    assert "1 not profiled (fail), 1 profiled" in tab.texts("h1")[0]
    assert "halo locate double.mlir" in tab.texts("#profile-0 .command code")[0]
    assert re.fullmatch(r"matmul .*%, outside dispatches .*%", tab.texts("#profile-1 .reason")[0])
    assert tab.texts("#profile-1 tbody small")[0] == "line 21 512x512xf32 -> 512x512xf32"
    tab.click("#profile-1 th:nth-child(2) button")
    tab.open(tab.value("location.href"), width=375)
    assert len(tab.texts(names)) == 3 and "512x512x512" in tab.texts(names)[-1]
    assert max(box["right"] for box in tab.boxes("td, th")) <= 375
    tab.type("#name", "512x512x512")
    assert tab.texts("#count") == ["1 of 2 profiles"]
    assert ["512x512x512" in name for name in tab.texts(".match code")] == [True]


def test_a_real_fault_is_shown_with_its_dispatch_and_its_reproducer(tab):
    fault = "--flag=--iree-hal-preprocess-executables-with=sed s/addf/mulf/"
    found = halo("locate", "double.mlir", *RIGHT, fault, "-o", "my bug", status=1).record
    clean = {**found, "case": "<b>", "verdict": "clean", "kind": None, "dispatch": None}
    shown(tab, save("l.jsonl", {**clean, "folder": None}, found))
    assert tab.texts("#locations .reason") == [
        f"A wrong result in {found['dispatch']}.",
        "No fault; 100% of the dispatches were checked.",
    ]
    (script,) = shlex.split(tab.texts("#location-0 .command code")[0])
    assert Path(script).is_file() and tab.texts("#location-1 b") == ["<b> on cpu"]
    tab.choose("#outcome", "found")
    assert tab.texts("#count") == ["1 of 2 locations"]


def test_a_comparison_names_its_dispatch_and_shows_an_untimed_side_as_unknown(tab):
    rows = [
        {"base": "a", "head": "a", "base_ms": 1, "head_ms": 2, "interval": [0.9, 1.2]},
        {"base": "b", "head": "b", "base_ms": None, "head_ms": 0.5},
    ]
    rows[0]["blamed"] = True
    shown(tab, save("c.jsonl", comparison(dispatches=rows, dispatch="a", method="in-run")))
    assert tab.texts("#comparisons .reason") == ["To blame: a"]
    assert tab.texts(".dispatch small") == ["+1 ms [+0.9, +1.2], a clear change"]
    assert tab.texts(".dispatch span")[2:] == ["unknown", "0.5 ms"]
    assert "inside the real run" in tab.texts("#comparisons .note")[0]


def test_a_located_fault_shows_its_pass_the_diff_and_the_cure(tab):
    found = {"format": 1, "record": "location", "case": "m", "kind": "wrong", "dispatch": "d0"}
    found |= {"pass": "fold-it", "pass_run": 2, "diff": "-a\n+b", "cures": [{"flags": ["-O0"]}]}
    shown(tab, save("l.jsonl", found))
    assert tab.texts("#location-0 .note")[:2] == ["Pass: fold-it, run 2", "Cure: -O0"]
    assert tab.texts("#location-0 pre") == ["-a\n+b"]
