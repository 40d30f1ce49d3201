"""The remembered list of installed plugins must follow every change to the packages."""

import shutil

from support import write

from halo_core._plan import entry_points


def found():
    points = entry_points.installed()
    assert entry_points.installed() == points
    return {(p.target, p.version) for p in points if p.distribution == "toy"}


def install(version, target):
    about = f"site/toy-{version}.dist-info"
    write(f"{about}/METADATA", f"Name: toy\nVersion: {version}\n")
    write(f"{about}/entry_points.txt", f"[halo]\ntoy = {target}\n")
    return about


def test_a_plugin_is_seen_to_come_change_and_go(cache, tmp_path, monkeypatch):
    first = install(1, "toy")
    assert found() == set()
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert found() == {("toy:", "1")}
    install(1, "toy.hooks:Plugin [extra]")
    assert found() == {("toy.hooks:Plugin", "1")}
    shutil.rmtree(first)
    second = install(2, "toy")
    assert found() == {("toy:", "2")}
    shutil.rmtree(second)
    assert found() == set()


def test_plugins_are_found_with_a_damaged_cache_or_none(cache, monkeypatch):
    points = entry_points.installed()
    assert "sdxl" in [point.name for point in points]
    (note,) = cache.glob("*/notes/*")
    note.write_text(note.read_text()[:40])
    assert entry_points.installed() == points
    monkeypatch.setenv("HALO_CACHE_DIR", "double.mlir")
    assert entry_points.installed() == points
