"""The page of a triage, used in Chromium."""

from pathlib import Path

import pytest
from browser import chromium
from support import needs

from halo_core._commands.bisect.record import Boundary
from halo_core._commands.triage import report as triage
from halo_core._commands.triage.record import Change, Group, Triage
from halo_core._reports.page import page as page_of

pytestmark = pytest.mark.browser

HOSTILE = "<img src=x onerror=alert(1)>"


def group(name, word, symptom, cases, **fields):
    shared = {"variant": "default", "good": "3.2.0", "bad": "3.14.0", "first": "3.3.0"}
    shared |= {"change": word, "symptom": symptom, "group": name, **fields}
    steps = [Boundary("3.2.0", "3.3.0", fields.get("ratio"))]
    members = [Change(case=case, device=device, steps=steps, **shared) for case, device in cases]
    return Group(name=name, cause=HOSTILE, members=members, folder=f"/out/{name}", details="Steps.")


@pytest.fixture
def page():
    dispatch = "main$async_dispatch_12_attention_" + "1024x" * 12
    groups = [
        group("a", "broke", "wrong", [("net.a", "cpu"), ("net.b", "gpu")], dispatch=dispatch),
        group("b", "slower", "slow", [("net.slow", "cpu")], ratio=1.9, interval=[1.8, 2.0]),
        group("c", "fixed", "right", [(HOSTILE, "cpu")]),
        group("d", "faster", "fast", [("net.fast", "cpu")], ratio=0.5),
    ]
    (late,) = group(None, "undecided", None, [("net.late", "cpu")], first=None).members
    changes = [*(change for one in groups for change in one.members), late]
    found = Triage(good="3.2.0", bad="3.14.0", jobs=40, changes=changes, groups=groups, gap="Cut.")
    Path("page.html").write_text(page_of(triage.digest_of(found), (), lambda _: ()))
    return Path("page.html").absolute().as_uri()


def test_the_groups_are_read_filtered_linked_and_copied_at_any_width(page, tmp_path):
    program = needs("chromium", "chromium")
    with chromium(program, tmp_path / "profile") as tab:
        tab.open(page)
        (header,) = tab.texts("header")
        assert "40 jobs: 2 broke, 1 slower, 1 undecided" in header and "Incomplete" in header
        assert tab.texts("summary .badge") == ["broke", "slower", "fixed", "faster"]
        assert f"{HOSTILE} on cpu" in tab.texts("li b") and not tab.texts("img")

        tab.click("#a .log + button")
        copied = tab.value("getSelection().toString()")
        assert copied.startswith("# Wrong results") and "net.b on gpu" in copied
        assert copied.endswith("Steps.") and tab.texts("#a button") == ["Copy", "Copied"]

        tab.choose("#device", "gpu")
        assert tab.texts("li b") == ["net.b on gpu"] and tab.texts("summary .badge") == ["broke"]
        tab.choose("#outcome", "undecided")
        tab.click("#empty button")
        tab.type("#name", "late")
        assert tab.texts("li b") == ["net.late on cpu"] and tab.texts("h2") == ["Undecided"]
        assert tab.seen("Runtime.exceptionThrown", "Log.entryAdded") == []

        tab.open(f"{page}#d", width=375, scheme="dark")
        assert "net.fast on cpu" in tab.texts("li b")
        assert tab.value("document.documentElement.scrollWidth") <= 375
        assert len(tab.seen("Network.requestWillBeSent")) == 1
