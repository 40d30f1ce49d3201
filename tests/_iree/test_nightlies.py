"""`latest`, `nightly` and searches among nights, on a loopback copy of IREE's page of wheels."""

import os
import zipfile
from pathlib import Path

import pytest
from builds import build
from server import serving_folder
from support import RIGHT, build_folder, halo, write

from halo_core._commands.bisect.candidates import Candidates
from halo_core._run.session import Session
from halo_core._system.progress import Observer
from halo_core._values.errors import UsageError
from halo_core._values.options import Options

JOB = ("double.mlir", *RIGHT)
NIGHTS = [f"9.2.0rc2026010{day}" for day in (1, 2, 3)]
EARLIER = [f"9.1.0rc2025120{day}" for day in (1, 2, 3)]  # The second became the release.
PLACES = {"compiler": "iree/compiler/_mlir_libs", "runtime": "iree/_runtime_libs"}


def wheel(folder, part, version, tools, tag="py3-none-any", night=None):
    stem = f"iree_base_{part}-{version}"
    path = Path(folder, f"{stem}-{tag}.whl")
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as file:
        for tool in Path(tools, "tools").iterdir():
            if (tool.name == "iree-compile") == (part == "compiler"):
                file.write(tool, f"{PLACES[part]}/{tool.name}")
        if part == "compiler":
            file.writestr("iree/compiler/version.py", f'VERSION = "{night or version}"')
        about = f"Metadata-Version: 2.1\nName: iree-base-{part}\nVersion: {version}"
        file.writestr(f"{stem}.dist-info/METADATA", about)
        file.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        file.writestr(f"{stem}.dist-info/RECORD", "")


@pytest.fixture
def page(cache, monkeypatch):
    """The option for a page of nights, beside an index of two releases. The second night broke."""
    build_folder("good"), build("bad", refuses="arith.addf")
    for part in PLACES:
        for release, tools, night in (("9.1.0", "good", EARLIER[1]), ("9.2.0", "bad", NIGHTS[2])):
            wheel(f"site/simple/iree-base-{part}", part, release, tools, night=night)
        for night in EARLIER:
            wheel(f"site/download/iree-{night}", part, night, "good")
        for night, tools in zip(NIGHTS, ("good", "bad", "bad"), strict=True):
            wheel(f"site/download/iree-{night}", part, night, tools)
        wheel("site/download/other", part, "9.2.0rc20260105", "bad", "cp27-cp27m-win32")
    wheel("site/download/half", "compiler", "9.2.0rc20260104", "bad")
    write("site/download/other/iree-dist-9.2.0rc20260106-linux-x86_64.tar.xz", "")
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    with serving_folder("site") as url:
        assets = sorted(Path("site").glob("download/*/*"), reverse=True)
        links = "".join(f"<a href={url}/{a.relative_to('site')}>{a.name}</a>\n" for a in assets)
        write(
            "site/pip-release-links.html", f"<!DOCTYPE html>\n<html><body>\n{links}</body></html>"
        )
        settings = {"CONFIG_FILE": os.devnull, "INDEX_URL": f"{url}/simple", "NO_CACHE_DIR": "1"}
        for name, value in {**settings, "DISABLE_PIP_VERSION_CHECK": "1"}.items():
            monkeypatch.setenv(f"PIP_{name}", value)
        monkeypatch.setenv("UV", "none")
        yield f"--find-links={url}/pip-release-links.html"


def test_records_hold_the_version_that_a_name_stood_for(page):
    record = halo("compare", *JOB, "--base=latest", "--head=nightly", page, status=1).record
    for side, version in (("base", "9.2.0"), ("head", NIGHTS[2])):
        assert record[side]["label"] == record[side]["toolchain"]["version"] == version
        assert f"--{side}={version}" in record["command"]
    offline = halo("compile", *JOB[:1], "--iree=nightly", "--offline", status=1)
    assert offline.record["toolchain"]["version"] == NIGHTS[2]
    folder = f"site/download/iree-{NIGHTS[0]}"
    from_folder = halo("compile", *JOB[:1], "--iree=nightly", HALO_FIND_LINKS=folder)
    assert from_folder.record["toolchain"]["version"] == NIGHTS[0]


@pytest.mark.slow
def test_a_release_is_narrowed_to_a_night(page):
    search = (*JOB, "--good=9.1.0", "--bad=latest", page)
    assert halo("bisect", *search).records[-1]["first_bad"] == "9.2.0"
    found = halo("bisect", *search, "--nightlies").records[-1]
    assert [found["last_good"], found["first_bad"]] == NIGHTS[:2]
    change = halo("triage", *JOB, "--good=9.1.0", "--bad=nightly", page, status=1).record
    assert (change["bad"], change["first"]) == (NIGHTS[2], NIGHTS[1])
    assert "nothing new" in halo("triage", *JOB, "--bad=nightly", page).err


def test_a_page_with_no_nights_is_an_error_that_names_it(page):
    def error(*options, status):
        return halo("compile", *JOB[:1], "--iree=nightly", *options, status=status).err

    assert "404" in error(f"{page}.gone", status=3)
    assert "has no nightly" in error("--find-links=site/download/half", status=3)
    assert "does not exist" in error("--find-links=nowhere", status=2)
    assert "--offline" in error(page, "--offline", status=3)


def test_a_toolchains_folder_keeps_its_name():
    build_folder("nightly")
    record = halo("compile", *JOB[:1], "--iree=nightly", "--offline").record
    assert record["toolchain"]["version"] is None


def test_nights_and_releases_are_in_the_order_of_their_dates(page):
    with Session(Options(find_links=(page.partition("=")[2],)), Observer()) as session:
        found = Candidates(session, (), nights=True)
        assert found.nights("9.1.0", "9.2.0") == [EARLIER[2], *NIGHTS[:2]]
        assert found.names(EARLIER[0], "9.2.0") == [EARLIER[0], "9.1.0", "9.2.0"]
        assert found.names(EARLIER[2], "9.2.0") == [EARLIER[2], "9.2.0"]
        found.check("9.1.0", EARLIER[2])
        with pytest.raises(UsageError, match="later than"):
            found.check(EARLIER[2], "9.1.0")
