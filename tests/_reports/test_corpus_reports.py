"""The corpus summary, the CSV sheet and the roofline."""

import codecs
import csv
import io
import random
import sys
from xml.etree import ElementTree

import msgspec
import numpy as np
import pytest

from halo_core import UsageError
from halo_core._reports import corpus, roofline
from halo_core._reports.sheet import to_csv
from halo_core._values.records import CheckRow, JobRecord


def record(case, ms=1.0, outcome="pass", variant="default", device="cpu", error=0.5, **info):
    metrics = {"latency": {"value": ms, "unit": "ms"}} if ms is not None else {}
    check = {"name": "allclose", "error": error, "limit": 1.0, "passed": error <= 1}
    fields = {
        "stage": "measure",
        "case": case,
        "device": device,
        "variant": variant,
        "outcome": outcome,
        "message": "",
        "metrics": metrics,
        "checks": [check],
        "info": {"corpus": "toy-v1", "flops": 8e6, "bytes": 1e6, **info},
    }
    return msgspec.convert(fields, JobRecord)


def rows(data, delimiter=","):
    text = io.StringIO(data.decode("utf-8-sig"), newline="")
    return list(csv.DictReader(text, delimiter=delimiter))


@pytest.mark.parametrize("seed", range(20))
def test_the_figures_agree_with_numpy(seed):
    draw = random.Random(seed)
    times = [10 ** draw.uniform(-3, 3) for _ in range(draw.randint(2, 200))]
    bins = draw.randint(1, 30)
    (summary,) = corpus.summarise([record(f"c{n}", ms) for n, ms in enumerate(times)], bins)
    rates = 8 / np.array(times)
    assert summary.mean == pytest.approx(np.exp(np.log(rates).mean()))
    for rank, value in summary.percentiles.items():
        assert value == pytest.approx(np.percentile(rates, rank))
    assert [bin.count for bin in summary.histogram] == list(np.histogram(np.log(rates), bins)[0])
    assert [case for case, _ in summary.worst] == [f"c{n}" for n in rates.argsort()[:5]]


def test_each_corpus_device_and_variant_has_a_summary():
    records = [
        record("a"),
        record("a", variant="O3"),
        record("a", device="gpu"),
        record("b", corpus="other"),
        record("c", corpus=None),
    ]
    assert [summary.title for summary in corpus.summarise(records)] == [
        "toy-v1 on cpu",
        "toy-v1 on cpu, O3",
        "toy-v1 on gpu",
        "other on cpu",
    ]


@pytest.mark.parametrize("outcome", ["fail", "xfail", "xpass", "error", "skip"])
def test_a_mean_says_when_a_member_did_not_pass(outcome):
    (whole,) = corpus.summarise([record("quick", 1), record("slow", 4)])
    assert "4 GFLOP/s, over all 2 cases" in corpus.text(whole)
    (part,) = corpus.summarise([record("quick", 1), record("slow", 4, outcome)])
    assert part.is_partial
    assert "8 GFLOP/s, over only 1 of 2 cases" in corpus.text(part)
    assert f"{outcome} (1)\n    slow" in corpus.text(part)


def test_a_mean_says_when_members_were_filtered_out():
    (summary,) = corpus.summarise([record("a", corpus_size=1000)])
    assert "1 pass, 999 not run" in corpus.text(summary)
    assert "only 1 of 1000" in corpus.text(summary)


def test_every_failure_is_named():
    (summary,) = corpus.summarise([record(f"c{n}", None, "fail") for n in range(300)])
    assert summary.mean is None
    assert corpus.text(summary).split()[-300:] == [f"c{n}" for n in range(300)]


def test_a_variant_gains_nothing_by_failing_on_a_slow_case():
    base = [record("quick", 1), record("slow", 100)]
    other = [record("quick", 2, variant="v"), record("slow", None, "fail", variant="v")]
    first, second = corpus.summarise([*base, *other])
    assert second.mean > first.mean
    assert second.speedup == corpus.Speedup("default", pytest.approx(0.5), 1)


def test_without_flops_the_summary_is_of_latency():
    (summary,) = corpus.summarise([record("a", 1, flops=None), record("b", 4)])
    assert (summary.unit, summary.mean, summary.worst[0]) == ("ms", pytest.approx(2), ("b", 4))


def test_an_untimed_corpus_shows_the_largest_errors():
    (summary,) = corpus.summarise([record("a", None, error=0.1), record("b", None, error=0.9)])
    assert corpus.text(summary).split()[-4:] == ["b", "90.0%", "a", "10.0%"]


@pytest.mark.parametrize("bins", [0, -1, 10**9])
def test_an_absurd_number_of_bins_is_refused(bins):
    with pytest.raises(UsageError, match="bins"):
        corpus.summarise([record("a")], bins)


def test_a_sheet_has_metrics_and_a_cases_own_columns():
    columns = {"M": 4, "Runtime": {"same_as": "latency (ms)"}, "outcome": "forged"}
    first, second = rows(to_csv([record("a", 1.5, columns=columns), record("b", None, "skip")]))
    assert (first["M"], first["Runtime"], first["latency (ms)"]) == ("4", "1.5", "1.5")
    assert (first["outcome"], second["outcome"], second["M"]) == ("pass", "skip", "")


def test_verification_is_not_the_outcome():
    finite = [CheckRow(name="finite", error=0, limit=0, passed=True)]
    records = [
        record("right"),
        record("wrong", outcome="xfail", error=2),
        msgspec.structs.replace(record("compiled"), checks=[]),
        msgspec.structs.replace(record("no reference"), checks=finite),
    ]
    found = [row["verified"] for row in rows(to_csv(records))]
    assert found == ["pass", "fail", "not run", "finite only"]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+2", "@SUM(A1)", " =1", "\t=1", "\n=1"])
def test_no_cell_or_heading_is_a_formula(text):
    (row,) = rows(to_csv([record(text, columns={text: -3})]))
    assert row["case"] == f"'{text}"
    assert row[f"'{text}"] == "-3"


def test_awkward_text_survives():
    name = 'é, "quoted"; and\nmore'
    assert [row["case"] for row in rows(to_csv([record(name)], to_csv([record(name)])))] == [
        name
    ] * 2


def test_appending_like_records_only_adds_lines():
    first = to_csv([record("a")])
    assert to_csv([record("b")], first) == to_csv([record("a"), record("b")])
    assert to_csv([], first) == first


def test_appending_reconciles_the_headings():
    first = to_csv([record("a", columns={"M": 1})])
    found = rows(to_csv([record("b", columns={"N": 2})], first))
    assert [(row["case"], row["M"], row["N"]) for row in found] == [("a", "1", ""), ("b", "", "2")]


@pytest.mark.parametrize(("delimiter", "mark"), [(",", "."), (";", ","), ("\t", ".")])
def test_appending_to_what_a_spreadsheet_saved(delimiter, mark):
    header = ["outcome", "case", "note", "device", "variant", "latency (ms)"]
    old = ["pass", "é", "=1+1", "cpu", "default", f"2{mark}5", "beside the table"]
    saved = codecs.BOM_UTF8 + "\r\n".join(map(delimiter.join, [header, old])).encode()
    data = to_csv([record("b", 1.5)], saved)
    first, second = rows(data, delimiter)
    assert data.startswith(codecs.BOM_UTF8)
    assert (first["case"], first["note"], first[""]) == ("é", "=1+1", "beside the table")
    assert (second["case"], second["note"], second["latency (ms)"]) == ("b", "", f"1{mark}5")


@pytest.mark.parametrize(
    ("earlier", "words"),
    [
        (b"name,price\napple,3\n", "lacks the headings"),
        ("case,device,variant,outcome\né".encode("cp1252"), "not UTF-8"),
        (b'case,device,variant,outcome\n"cut short', "not valid CSV"),
    ],
)
def test_appending_to_another_kind_of_file_is_refused(earlier, words):
    with pytest.raises(UsageError, match=f"old.csv.*{words}"):
        to_csv([record("a")], earlier, "old.csv")


def test_the_roofs_are_the_best_right_answers():
    records = [record("a", 1), record("b", 2, bytes=8e6), record("wrong", 0.001, "fail")]
    seen = roofline.points(records)["cpu"]["default"]
    assert seen == [(8, 8), (1, 4)]
    assert roofline.roofs(seen) == (8, 4)


def test_the_roofline_is_svg_in_which_names_stay_text():
    pytest.importorskip("matplotlib")
    records = [record("a", variant="<b>$x^$"), record("b", 2, device="_gpu"), record("c", None)]
    svg = roofline.roofline_svg(records)
    words = " ".join(ElementTree.fromstring(svg).itertext())
    for phrase in ("cpu, <b>$x^$ (1)", "_gpu, best seen: 4 GFLOP/s", "2 of 3 jobs", "not the hard"):
        assert phrase in words
    assert svg == roofline.roofline_svg(records)


def test_a_roofline_says_what_it_lacks(monkeypatch):
    with pytest.raises(UsageError, match="flops and bytes"):
        roofline.roofline_svg([record("a", None), record("b", bytes=None)])
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(UsageError, match="extra `plots`"):
        roofline.roofline_svg([record("a")])
