import csv
import html.parser
import json
import shlex
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from saved import comparison, job, save, wrong
from support import RIGHT, halo, plugin, start, wait_for, write

ODD = "a|b <img src=x> `c` *d* [e](f) \\ &amp; </pre></script>]]> é"
GATE = {"metric": "latency", "golden": 8, "limit": 8.8, "status": "fail"}


def report(*arguments, status=0, **environment):
    return halo("report", *arguments, status=status, records=False, **environment)


def mixed():
    return save(
        "run.jsonl",
        job("toy.fine"),
        job("toy.slow", outcome="fail", message="too slow.", gates=[GATE]),
        wrong(),
        wrong("toy.known", "a known bug\nits log", outcome="xfail"),
        job("toy.fixed", outcome="xpass"),
        job("toy.absent", None, outcome="error", message="no device."),
        job("toy.unfit", None, outcome="skip", message="it needs hip."),
    )


def kernels(count=4, **fields):
    info = {"corpus": "k.all", "corpus_size": count, "flops": 1e7, "bytes": 1e5}
    return [job(f"k.{n}", 1.0 + n, info=info, run="1", **fields) for n in range(count)]


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def count(self, name):
        return sum(tag == name for tag, _ in self.tags)


def rendered(markdown):
    return Page(MarkdownIt("commonmark").enable("table").render(markdown))


def test_a_live_run_writes_every_format_and_a_command_that_repeats_its_failure():
    cases = plugin("double('toy.a')", "double('toy.b', expected=['4xf32=0 0 0 1'])")
    files = ["--markdown=o/r.md", "--junit=o/r.xml", "--html=o/r.html", "--csv=o/r.csv"]
    summary = write("summary.md", "Earlier.\n")
    run = halo("check", "toy", cases, *files, status=1, GITHUB_STEP_SUMMARY=str(summary))
    assert summary.read_text() == "Earlier.\n\n" + Path("o/r.md").read_text()
    assert ElementTree.parse("o/r.xml").getroot().get("failures") == "1"
    assert len(Path("o/r.csv").read_text().splitlines()) == 3
    (command,) = [record["command"] for record in run.records if "command" in record]
    assert shlex.join(command) in Page(Path("o/r.html").read_text()).text
    assert halo(*command[1:], status=1).outcomes == {"toy.b": "fail"}
    assert "toy.b" in report().out


def test_a_run_that_is_stopped_does_not_report_all_green():
    slow = "double('toy.b', inputs=[Tensor('4xf32', Generated('toy:wait'))])"
    code = "def wait(folder):\n    (HERE / 'waiting').touch(); import time; time.sleep(600)"
    cases = plugin("double('toy.a')", slow, code=code)
    with start("check", "toy", cases, "--jobs=1", "--json=-", "--junit=r.xml") as process:
        assert json.loads(process.stdout.readline())["outcome"] == "pass"
        wait_for(Path("waiting").exists)
        process.terminate()
        process.communicate()
    assert "stopped" in ElementTree.parse("r.xml").find(".//error").text


def test_markdown_puts_failures_first_with_goldens_and_errors():
    text = rendered(report(mixed(), "--markdown=-").out).text
    places = [text.index(name) for name in ("toy.slow", "toy.absent", "toy.known", "toy.fine")]
    assert places == sorted(places)
    assert "over: +25.0% on golden 8 ms" in text and "allclose 0.5 > 0.01" in text
    assert text.count("no golden") == 1


def test_the_github_summary_keeps_within_its_limit_and_keeps_the_failure():
    save("run.jsonl", *(job(f"toy.{n}") for n in range(300)), wrong())
    summary = write("summary.md", "x" * ((1 << 20) - 9000))
    report("run.jsonl", GITHUB_STEP_SUMMARY=str(summary))
    assert summary.stat().st_size <= 1 << 20
    assert "toy.wrong" in summary.read_text() and "cut here" in summary.read_text()


def test_junit_is_what_ci_systems_expect():
    verdicts = ("slower", "faster", "same", "inconclusive", "broken")
    unmade = comparison("unmade", "inconclusive", outcome="error")
    save("c.jsonl", *(comparison(verdict, verdict) for verdict in verdicts), unmade)
    root = ElementTree.fromstring(report(mixed(), "c.jsonl", "--junit=-").out)
    assert {test.get("name"): test[0].tag for test in root.iter("testcase")} == {
        **dict.fromkeys(["toy.fine", "faster", "same"], "system-out"),
        **dict.fromkeys(["toy.slow", "toy.wrong", "toy.fixed", "slower", "broken"], "failure"),
        **dict.fromkeys(["toy.known", "toy.unfit", "inconclusive"], "skipped"),
        **dict.fromkeys(["toy.absent", "unmade"], "error"),
    }
    assert [root.get(name) for name in ("tests", "failures", "errors")] == ["13", "5", "2"]
    assert sum(int(suite.get("skipped")) for suite in root) == 3
    totals = {"name", "tests", "failures", "errors", "time"}
    in_schema = {  # Of Jenkins's junit-10.xsd, which refuses any attribute that it does not list.
        "testsuites": totals,
        "testsuite": {*totals, "skipped"},
        "testcase": {"name", "classname", "time"},
        **{tag: {"type", "message"} for tag in ("failure", "error", "skipped")},
        "system-out": set(),
    }
    for element in root.iter():
        assert element.attrib.keys() == in_schema[element.tag]
    known = root.find(".//testcase[@name='toy.known']/skipped")
    assert known.attrib == {"type": "pytest.xfail", "message": "a known bug"}


def test_comparisons_show_their_intervals_and_dispatches_or_do_without():
    nothing = dict.fromkeys(("ratio", "interval", "unexplained_ms"))
    pair = dict.fromkeys(("base", "head", "base_ms", "head_ms"))
    bare = comparison("toy.b", "broken", **nothing, dispatches=[pair], base={})
    report(save("c.jsonl", comparison(), bare), "--markdown=r.md", "--html=r.html", "--junit=r.xml")
    for name in ("r.md", "r.html", "r.xml"):
        text = Path(name).read_text()
        assert "1.500 [1.400, 1.600]" in text and "matmul_1" in text and "toy.b" in text
        assert "None" not in text


def test_names_and_messages_stay_text():
    message = f"{ODD}\n\n# Not a heading\n```\n\x1b[31m\x00\uffff\ud800"
    side = {"label": ODD, "latency_ms": 1}
    pairs = [{"base": ODD, "head": ODD, "base_ms": 1, "head_ms": 2}]
    odd = {"device": ODD, "variant": ODD, "sku": ODD, "labels": [ODD], "warnings": [ODD]}
    records = [wrong(ODD, message, **odd), job(ODD, **odd), job(ODD, dispatches=4, **odd)]
    records += [comparison(ODD, message=message, head=side, dispatches=pairs)]
    records += [job(ODD, info={"corpus": ODD}), job("=1+1")]
    formats = ("--markdown=r.md", "--html=r.html", "--junit=r.xml", "--csv=r.csv")
    assert "\x1b" not in report(save("run.jsonl", *records), *formats).err
    markdown, page = rendered(Path("r.md").read_text()), Page(Path("r.html").read_text())
    assert [markdown.count(tag) for tag in ("img", "a", "em", "h1")] == [0] * 4
    assert (page.count("img"), page.count("script")) == (0, 1)
    for text in (markdown.text, page.text, ElementTree.parse("r.xml").find(".//failure").text):
        assert f"{ODD}\n\n# Not a heading\n```" in text
    assert markdown.text.count(f"{ODD} {ODD}\n") == 3
    with Path("r.csv").open() as file:
        assert {row["case"] for row in csv.DictReader(file)} == {ODD, "'=1+1"}


def test_machines_are_merged_and_kept_apart():
    save("runs/a.jsonl", job(), *kernels())
    save("runs/deep/b.jsonl", wrong("toy.a", sku="big"), *kernels(sku="big"))
    run = report("runs", "runs/a.jsonl", "--markdown=r.md")
    assert "1 fail, 9 pass" in run.err
    assert "k.all on cpu (box)" in run.out and "k.all on cpu (big)" in run.out
    assert "halo check toy.a --device=cpu " in Path("r.md").read_text()


def test_a_corpus_gets_one_summary_with_its_plots():
    save("run.jsonl", *kernels(12))
    run = report("run.jsonl", "--bins=3", "--html=r.html", "--roofline=r.svg")
    assert "geometric mean" in run.out and "k.0" not in run.out and run.out.count(" to ") == 3
    assert ElementTree.parse("r.svg").getroot().tag.endswith("svg")
    assert Page(Path("r.html").read_text()).count("circle") == 12 + 1  # And the cursor.


def test_csv_appends_only_when_asked():
    save("run.jsonl", job())
    for options, rows in (([], 1), (["--csv-append"], 2), ([], 1)):
        report("run.jsonl", "--csv=r.csv", *options)
        assert len(Path("r.csv").read_text().splitlines()) == 1 + rows


def test_damage_is_reported_in_the_report_itself():
    path = save("run.jsonl", job(), job(outcome="fine"), job(checks=[{}]))
    path.write_text(path.read_text() + '{"format"')
    run = report(path, save("empty.jsonl"), "--junit=r.xml", "--markdown=-")
    assert "## halo: 1 pass, incomplete" in run.out
    assert "line 3 is skipped: checks[0]: name is missing" in run.err
    assert ElementTree.parse("r.xml").getroot().get("errors") == "4"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--html=double.mlir"], "a file of its own"),
        (["--junit=double.mlir/r.xml"], "cannot write"),
        (["--html=a", "--csv=a"], "also where --html writes"),
        (["--csv-append"], "needs --csv"),
        (["--csv=notes.txt", "--csv-append"], "cannot append"),
    ],
)
def test_mistakes_are_refused_before_the_run(arguments, cause):
    write("notes.txt", "Notes.")
    run = halo("check", "double.mlir", *RIGHT, *arguments, status=2)
    assert cause in run.err and not run.records


def test_a_plain_check_imports_nothing_for_reports():
    err = halo("check", "double.mlir", *RIGHT, PYTHONPROFILEIMPORTTIME="1").err
    imported = {line.rpartition("|")[2].strip() for line in err.splitlines()}
    assert "click" in imported
    assert not imported & {"jinja2", "tomlkit", "ruptures", "scipy", "matplotlib"}


def test_format_1_stays_readable():
    shutil.copytree(Path(__file__).parents[1] / "samples" / "format1", "old")
    files = ["old/run.jsonl", "old/comparison.jsonl", "--history=old/history"]
    run = report(*files, "--html=r.html", "--junit=r.xml", "--csv=r.csv", "--markdown=-")
    assert "warning" not in run.err
    assert run.out.startswith("## halo: 1 fail, 1 xfail, 1 pass, 1 same\n")
    assert "Missing: shard 2/2" in halo("report", "old/shard.jsonl", records=False, status=3).err
    series = halo("history", "--history=old/history").records
    assert [one["metric"] for one in series] == ["latency", "latency", "dispatches"]
    assert [point["labels"] for point in series[0]["points"]] == [["first"], ["second"]]
    lab = "--expectations=old/expectations.toml"
    accepted = halo("accept", "old/run.jsonl", lab, records=False)
    assert "toy.b  default  cpu.dispatches" in accepted.out
