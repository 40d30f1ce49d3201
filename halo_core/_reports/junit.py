"""JUnit XML, in pytest's dialect, which CI systems know: an xfail is a skip with a type."""

from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from halo_core._reports import figures
from halo_core._reports.digest import Digest
from halo_core._values.records import JobRecord, Record

# The element and type for each outcome or verdict that is not a plain success.
_RESULTS = {
    "fail": ("failure", "fail"),
    "xpass": ("failure", "xpass"),
    "error": ("error", "error"),
    "unchecked": ("error", "unchecked"),
    "xfail": ("skipped", "pytest.xfail"),
    "untested": ("skipped", "unchecked"),
    "skip": ("skipped", "pytest.skip"),
    "slower": ("failure", "slower"),
    "broken": ("failure", "broken"),
    "inconclusive": ("skipped", "inconclusive"),
}


def junit(digest: Digest) -> str:
    """A suite for each device, and a test for each job."""
    root = Element("testsuites", name="halo")
    suites: dict[str, Element] = {}

    def test(suite: str, record: Record, seconds: float = 0) -> Element:
        if suite not in suites:
            suites[suite] = SubElement(root, "testsuite", name=suite)
        variant = record.variant
        name = record.case + ("" if variant == "default" else f"[{variant}]")
        return SubElement(
            suites[suite], "testcase", classname=suite, name=name, time=f"{seconds:.3f}"
        )

    for job in digest.jobs:
        element = test(job.device, job, sum(step.seconds for step in job.steps))
        text = job.full_message
        if job.outcome in figures.UNEXPECTED:
            text += f"\n\nTo repeat it: {figures.command(job)}"
        # `bench` wants the time, which an unchecked job has.
        _result(
            element,
            "untested" if job.outcome == "unchecked" and job.goal == "measure" else job.outcome,
            text,
        )
        SubElement(element, "system-out").text = "\n".join(_figures(job))
    for section in digest.sections:
        for record, word, text in section.tests():
            element = test(f"{section.command}.{record.device}".rstrip("."), record)
            _result(element, word, text)
            SubElement(element, "system-out").text = text
    for number, gap in enumerate(digest.gaps, 1):
        _result(test("halo", Record(case=f"incomplete {number}")), "error", gap)
    for parent in (root, *suites.values()):
        tests = list(parent.iter("testcase"))
        parent.set("tests", str(len(tests)))
        for name, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            parent.set(name, str(len(list(parent.iter(tag)))))
        parent.set("time", f"{sum(float(one.attrib['time']) for one in tests):.3f}")
    del root.attrib["skipped"]  # The schema, junit-10.xsd, has it only on a suite.
    ElementTree.indent(root)
    body = figures.printable(ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{body}\n'


def _result(test: Element, word: str, text: str) -> None:
    if word in _RESULTS:
        tag, kind = _RESULTS[word]
        SubElement(test, tag, type=kind, message=text.partition("\n")[0]).text = text


def _figures(job: JobRecord) -> Iterator[str]:
    if error := figures.error(job):
        yield f"error: {error}"
    for name in job.metrics:
        standing = figures.against(job, name)
        yield f"{name}: {figures.metric(job, name)}" + (f" ({standing})" if standing else "")
    yield from (f"warning: {text}" for text in job.warnings)
