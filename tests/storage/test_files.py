"""What every file system promises, on moto, the GCS emulator and OpenSSH."""

import multiprocessing
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from loadstone.connections import Connections
from loadstone.errors import Failed
from loadstone.storage import locate
from loadstone.storage.local import LocalFiles

DEFAULTS = {"s3_bucket": "aws_default", "gcs_bucket": "google_cloud_default", "sftp_folder": "sftp_default"}
TREE = [
    "a.csv", "B.csv", ".hidden.csv", "a.csv.tmp", "odd[1].csv", "odd1.csv", "50% + ü #1?.csv",
    "in/a.csv", "in/b.txt", "in/.c.csv", "in/2026/01/x.csv", "in/2026/02/x.csv", "in/.git/x.csv",
    "in2/a.csv", "folder.csv/inner.txt",
]  # fmt: skip
PATTERNS = [
    "*.csv", "*", "?.csv", "[aB].csv", "[!a].csv", ".*", "odd[1].csv", "odd[0-9].csv", "50% + ü #1?.csv", "5*",
    "in", "in/*", "in*/a.csv", "*/*.csv", "in/*/*/x.csv", "in/2026/0[2-9]/*", "**", "**/*.csv", "in/**/x.csv",
    "in/**", "**/.*", "**/01/**", "in/.git/*", "in/a**", "none/*.csv", "none.csv", "folder.csv", "a.csv/*",
]  # fmt: skip


@pytest.fixture(params=DEFAULTS)
def remote(request, connect):
    server = request.getfixturevalue(request.param)
    connect(DEFAULTS[request.param], server.connection)
    return server


@pytest.fixture
def place(remote):
    return locate(remote.url, Path(), Connections())


def found(place, pattern):
    return [each.path.removeprefix(f"{place.path}/") for each in place.file_system.find((place / pattern).path)]


def test_globs_match_what_they_match_locally(remote, place, tmp_path):
    local = LocalFiles(tmp_path)
    for name in TREE:
        remote.write(name, b"x")
        local.write(name, b"x")
    assert {it: found(place, it) for it in PATTERNS} == {it: [x.path for x in local.find(it)] for it in PATTERNS}
    assert place.file_system.children(place.path) == local.children(".")
    assert place.file_system.children((place / "none").path) == []


@pytest.mark.parametrize("remote", ["s3_bucket", "sftp_folder"], indirect=True)  # the GCS emulator has no pages
def test_listings_are_whole_past_a_page_and_never_cached(remote, place):
    names = [f"many/{number:04}.csv" for number in range(1003)]
    for name in names[:-1]:
        remote.write(name, b"x")
    assert found(place, "many/*.csv") == names[:-1]
    remote.write(names[-1], b"x")
    assert found(place, "**/*.csv") == names
    assert len(place.file_system.children((place / "many").path)) == 1003
    place.file_system.remove((place / "many").path)
    assert remote.keys() == []


def test_a_version_is_the_same_however_it_is_found_and_changes_with_the_file(remote, place):
    remote.write("a.csv", b"one")
    [first] = place.file_system.find((place / "a.csv").path)
    assert place.file_system.find((place / "*.csv").path) == [first]
    remote.write("a.csv", b"three")
    [second] = place.file_system.find(first.path)
    assert (first.size, second.size) == (3, 5)
    assert first.version != second.version
    assert place.file_system.label(first.path) == f"{remote.url}/a.csv"


@pytest.mark.parametrize("size", [0, 33 * 2**20])
def test_a_file_comes_back_as_it_went_in(remote, place, tmp_path, size):
    content, target = random.Random(0).randbytes(size), place / "new/50% + ü #1.csv.gz"
    (tmp_path / "local").write_bytes(content)
    place.file_system.write(target.path, b"old")
    assert place.file_system.read(target.path) == b"old"
    place.file_system.put(tmp_path / "local", target.path)
    copy = place.file_system.get(target.path, tmp_path)
    assert copy.read_bytes() == content
    assert copy.name.endswith(".csv.gz")
    assert remote.keys() == ["new/50% + ü #1.csv.gz"]


def test_a_missing_file_is_not_found(place, tmp_path):
    with pytest.raises(FileNotFoundError):
        place.file_system.read((place / "none").path)
    with pytest.raises(FileNotFoundError):
        place.file_system.get((place / "none").path, tmp_path)
    place.file_system.remove((place / "none").path)
    assert place.file_system.find(place.path) == []


def test_a_file_that_changes_during_its_download_is_not_used(remote, place, tmp_path, monkeypatch):
    remote.write("a.csv", b"one")
    download = type(place.file_system)._download

    def overtaken(*arguments):
        download(*arguments)
        remote.write("a.csv", b"one, two")

    monkeypatch.setattr(type(place.file_system), "_download", overtaken)
    with pytest.raises(Failed, match="changed while it was read"):
        place.file_system.get((place / "a.csv").path, tmp_path)


def test_remove_leaves_siblings_with_the_same_prefix(remote, place):
    for name in ("run1/a", "run1/deep/.b", "run10/a", "run1.json", "run*/a", "x", "x2"):
        remote.write(name, b"x")
    for name in ("run*", "run1", "x"):
        place.file_system.remove((place / name).path)
    assert remote.keys() == ["run1.json", "run10/a", "x2"]


@pytest.mark.parametrize("remote", ["s3_bucket"], indirect=True)
def test_the_marker_that_a_console_leaves_for_a_folder_is_no_file(remote, place):
    for name in ("in/", "in/a.csv", "in/empty/"):
        remote.write(name, b"")
    assert found(place, "in/*") == found(place, "**") == ["in/a.csv"]
    assert place.file_system.children((place / "in").path) == ["a.csv", "empty"]
    place.file_system.remove((place / "in").path)
    assert remote.keys() == []


def test_a_second_conditional_write_loses(remote, place, request):
    if remote.url.startswith("gs://"):
        request.applymarker(pytest.mark.xfail(reason="the GCS emulator ignores preconditions", strict=True))
    path = (place / "ledger/1.json").path
    place.file_system.write(path, b"same", only_if_absent=True)
    with pytest.raises(FileExistsError):
        place.file_system.write(path, b"same", only_if_absent=True)
    with pytest.raises(FileExistsError):
        place.file_system.write(path, b"other", only_if_absent=True)
    assert remote.keys() == ["ledger/1.json"]
    assert remote.read("ledger/1.json") == b"same"


def test_threads_can_share_a_client(remote, place):
    def round_trip(number):
        place.file_system.write((place / f"t/{number}").path, str(number).encode())
        return int(place.file_system.read((place / f"t/{number}").path))

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(round_trip, range(12))) == list(range(12))


def test_parent_and_child_both_work_after_a_fork(remote, place):
    place.file_system.write((place / "before").path, b"x")
    child = multiprocessing.get_context("fork").Process(
        target=place.file_system.write, args=((place / "child").path, b"x")
    )
    child.start()
    child.join(120)
    child.kill()
    place.file_system.write((place / "after").path, b"x")
    assert remote.keys() == ["after", "before", "child"]
