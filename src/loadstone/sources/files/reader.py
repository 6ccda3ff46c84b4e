"""Reads a local file with the reader that its format needs."""

import io
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO

from loadstone.errors import Blocked
from loadstone.ports.reading import Chunk
from loadstone.sources.files.spec import FileSource
from loadstone.sources.files.unpack import HEAD, ZIP, unpacked
from loadstone.sources.formats.text import preview

Reader = Callable[[IO[bytes], FileSource], Iterator[Chunk]]
_BY_EXTENSION = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".psv"], "csv"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], "excel"),
    **dict.fromkeys([".jsonl", ".ndjson"], "jsonl"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    ".json": "json",
}
_BINARY = {"excel": (*ZIP, b"\xd0\xcf\x11\xe0"), "parquet": (b"PAR1\x15",)}
_OTHERS = {
    "a PDF document": rb"%PDF-",
    "an image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a",
    "an archive of a kind that is not unpacked": rb"7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd|(?s:.{257})ustar[ \0]",
    "a SQLite database": rb"SQLite format 3\0",
    "a web page or XML": rb"(?i:(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml|table|head|body)\b)",
}
_ANY_OTHER = re.compile(b"|".join(_OTHERS.values()))
_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?(\{\s*"[^"\n]*"\s*:|\]\s*$)|\s*\[\s*\[\s*["\d-]')


def read_file(path: Path, name: str, spec: FileSource, scratch: Path) -> Iterator[Chunk]:
    """The chunks of a file. Its format comes from `format`, or its name, or else its first bytes."""
    with unpacked(path, name, spec.member, scratch) as (path, name, head):
        match _format(name, head, spec):
            case "excel":
                from loadstone.sources.formats.sheets import read_sheet

                yield from read_sheet(path, spec)
            case "parquet":
                from loadstone.sources.formats.parquet import read_parquet

                yield from read_parquet(path)
            case "json" | "jsonl" as kind:
                from loadstone.sources.formats.json_lines import read_json_lines
                from loadstone.sources.formats.json_text import read_json

                yield from _streamed(read_json if kind == "json" else read_json_lines, path, head, spec)
            case _:
                from loadstone.sources.formats.delimited import read_delimited

                yield from _streamed(read_delimited, path, head, spec)


def _streamed(read: Reader, path: Path, head: bytes, spec: FileSource) -> Iterator[Chunk]:
    if len(head) < HEAD:  # that is all of it, and opening each of thousands of such files again would show
        yield from read(io.BytesIO(head), spec)
        return
    with path.open("rb") as stream:
        size = os.fstat(stream.fileno()).st_size
        for chunk in read(stream, spec):
            yield replace(chunk, share_read=stream.tell() / size if size else 0)


def claimed_format(name: str, spec: FileSource) -> str | None:
    """What a file should be, before any of it is read."""
    return spec.format or _BY_EXTENSION.get(name[name.rfind(".") :].lower())


def _format(name: str, head: bytes, spec: FileSource) -> str:
    claimed = claimed_format(name, spec)
    if not head:
        if not spec.allow_empty and claimed != "jsonl":
            raise Blocked("The file is empty.", hint="Ask for it again, or set `allow_empty: true`.")
        return "jsonl"
    if claimed == "excel" and re.match(r"\s*(<|MIME-Version:)", preview(head)):
        hint = "If it holds the table, open it in a spreadsheet program and save it as xlsx. If not, ask for it again."
        raise Blocked("This is a web page or XML under the name of a workbook.", hint=hint)
    for what, signature in _OTHERS.items() if _ANY_OTHER.match(head) else ():
        if re.match(signature, head):
            raise Blocked(f"This is {what}, not {claimed or 'a table'}.", hint="Ask for the data file again.")
    found = next((kind for kind, signatures in _BINARY.items() if head.startswith(signatures)), None)
    found = found or ("json" if _JSON.match(head) else "csv")
    as_text = claimed not in _BINARY and found not in _BINARY and not (found == "json" and claimed in ("csv", "tsv"))
    if claimed and claimed != found and not as_text:
        content = "text" if found == "csv" else found
        raise Blocked(f"The content is {content}, not {claimed}.", hint=f"Set `format: {found}`, or ask for it again.")
    return claimed or found
