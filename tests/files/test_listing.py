"""Which files a source reads."""

import hashlib

import pytest

from loadstone.errors import Failed
from loadstone.ports.reading import open_source
from loadstone.sources.files.listing import located
from loadstone.sources.files.spec import FileSource


def parts(load, file, days=1, **options):
    return open_source(FileSource(file=file, **options), load.reading(days=days)).parts()


def test_a_glob_takes_any_case_of_extension_and_nothing_that_is_no_data(load):
    for name in ("a.csv", "b.CSV", "~$a.csv", ".hidden.csv", "c.csv.part", "_SUCCESS"):
        load.write(f"in/{name}", "x")
    assert [[part.name for part in parts(load, glob)] for glob in ("in/*", "in/*.csv")] == [
        ["in/a.csv", "in/b.CSV"]
    ] * 2


def test_a_window_needs_the_file_of_every_day(load):
    load.write("2026-03-02.csv", "x")
    with pytest.raises(Failed, match=r"2026-03-03\.csv"):
        parts(load, "{date}.csv", days=2)
    assert [part.name for part in parts(load, "{date}.csv", days=2, if_missing="skip")] == ["2026-03-02.csv"]
    found, missing = located(FileSource(file="{date}.csv"), load.reading(days=2))
    assert ([each.path for _, each in found], missing) == (["2026-03-02.csv"], ["2026-03-03.csv"])
    assert parts(load, "none/*.csv", only_new=True) == []


def test_a_file_that_changes_after_its_digest_or_while_it_is_read_fails(load):
    load.write("in.csv", "id,v\n1,a\n")
    [digested], [opened] = parts(load, "in.csv"), parts(load, "in.csv")
    assert digested.digest() == hashlib.sha256(b"id,v\n1,a\n").hexdigest()
    chunks = opened.chunks()
    next(chunks)
    load.write("in.csv", 'id,v\n1,a\n2,"half')
    for rest in (digested.chunks(), chunks):
        with pytest.raises(Failed, match="changed while it was read"):
            list(rest)
