"""`halo bisect --repo`, on a small repository whose builds wrap the real tools."""

import subprocess
import sys
from pathlib import Path

import pytest
from planting import CONCATENATION, miscompiling
from support import RIGHT, build_folder, halo, write

from halo_core._commands.bisect.commits import Repository
from halo_core._run.session import Session
from halo_core._system.progress import Observer
from halo_core._values.options import Options

WRONG = f'set -- "$@" "{miscompiling("addf", "mulf").removeprefix("--flag=")}"'


def git(*words):
    argv = ["git", "-C", "repo", "-c", "user.name=a", "-c", "user.email=a@example.org", *words]
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout.strip()


def commit(message="change"):
    git("add", "-A"), git("commit", "--allow-empty", "-m", message)
    return git("rev-parse", "HEAD")


@pytest.fixture(autouse=True)
def repository():
    Path("repo").mkdir(), git("init")


@pytest.mark.slow
def test_the_first_bad_commit_is_found_past_one_that_does_not_build():
    hashes = []
    for number in range(6):
        build_folder("repo", iree_compile=f"# {number}\n{WRONG if number >= 4 else ''}")
        write("repo/builds", "exit 1" if number == 2 else 'cp -r tools "$HALO_BUILD_DIR"')
        hashes.append(commit())
    write("repo/builds", "An edit that is not committed.")
    state = git("status", "--porcelain"), git("worktree", "list")
    build = f"--build=echo >> {Path('count').absolute()}; sh builds"
    words = ("bisect", "double.mlir", *RIGHT, "--repo=repo", "--good=HEAD~5", "--bad=HEAD", build)
    found = halo(*words, "--budget=0.1").records[-1]
    assert (found["last_good"], found["first_bad"]) == (hashes[3], hashes[4]) and found["dispatch"]
    assert [*found["skipped"]] == [hashes[2]] and "does not build" in found["skipped"][hashes[2]]
    assert (git("status", "--porcelain"), git("worktree", "list")) == state
    count = len(Path("count").read_text())
    halo(*words, "--budget=0.1")
    assert len(Path("count").read_text()) == count + 1  # Only the one that failed is tried again.


@pytest.mark.slow
@pytest.mark.releases
def test_a_build_that_installs_real_releases():
    """IREE 3.4 swaps the parts of a concatenation."""
    hashes = []
    for version in ("3.10.0", "3.10.0", "3.4.0"):
        write("repo/version", version)
        hashes.append(commit())
    install = f"{sys.executable} -m pip install -q --no-deps --no-compile"
    build = f'{install} --target "$HALO_BUILD_DIR" iree-base-compiler==$V iree-base-runtime==$V'
    job = (write("join.mlir", CONCATENATION), "--input=1x3xf32=1 2 3", "--repo=repo")
    ends = ("--good=HEAD~2", "--bad=HEAD", f"--build=V=$(cat version); {build}")
    found = halo("bisect", *job, *ends).records[-1]
    assert (found["first_bad"], found["pass"]) == (hashes[2], "iree-stream-emplace-allocations")


def test_mistakes():
    commit(), commit()
    for good, bad, more, cause in [
        ("HEAD", "HEAD~", "--repo=repo", "not an ancestor"),
        ("nothing", "HEAD", "--repo=repo", "has no commit 'nothing'"),
        ("HEAD~", "HEAD", "--repo=missing", "not a git repository"),
        ("HEAD~", "HEAD", "--quiet", "--build needs --repo"),
    ]:
        words = (f"--good={good}", f"--bad={bad}", "--build=true", more)
        assert cause in halo("bisect", "double.mlir", *RIGHT, *words, status=2).err


def test_the_commits_that_touch_a_pass_between_two_releases():
    write("repo/Passes.td", 'def FoldPass :\n    InterfacePass<"iree-fold", "Function"> {}\n')
    write("repo/Fold.cpp", "struct FoldPass : impl::FoldPassBase<FoldPass> {};")
    commit(), git("tag", "v3.1.0")
    write("repo/Fold.cpp", "struct FoldPass : impl::FoldPassBase<FoldPass> { int more; };")
    culprit = commit("Fold more")
    write("repo/Other.cpp", "struct UnfoldPass : impl::UnFoldPassBase<UnfoldPass> {};")
    commit(), git("tag", "v3.2.0")
    with Session(Options(), Observer()) as session:
        found = Repository(session, Path("repo")).touching("iree-fold", "3.1.0", "3.2.0")
    assert found == [f"{culprit} Fold more"]
