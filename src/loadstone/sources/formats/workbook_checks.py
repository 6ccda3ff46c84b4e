"""What must be known about a zipped workbook before calamine opens it, since calamine does not tell."""

import posixpath
import re
import zipfile
from pathlib import Path
from xml.etree import ElementTree

from loadstone.errors import Blocked

MOST_CELLS = 50_000_000
_WITH_CONTENT = re.compile(rb'<(?:\w+:)?c r="([A-Z]{1,3})(\d{1,8})"[^>]*(?<!/)>')
_NEVER_CALCULATED = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


def check_sheet(path: Path, name: str) -> None:
    """A sheet is held in memory from corner to corner, and a formula with no stored result would be read as empty."""
    with zipfile.ZipFile(path) as archive:
        if not (member := _member_of(archive, name)):
            return
        last_row, last_column, rest = 0, b"A", b""
        with archive.open(member) as stream:
            while block := stream.read(1 << 20):
                text, rest = rest + block, block[-8192:]
                if found := _WITH_CONTENT.findall(text):
                    last_row = max(last_row, int(found[-1][1]))
                    last_column = max({last_column, *dict(found)}, key=lambda letters: (len(letters), letters))
                if formula := b"<f" in text and _NEVER_CALCULATED.search(text):
                    hint = "Open the workbook in a spreadsheet program and save it."
                    raise Blocked(f"The formula in cell {formula[1].decode()} was never calculated.", hint=hint)
    if last_row * sum((letter - 64) * 26**place for place, letter in enumerate(last_column[::-1])) > MOST_CELLS:
        corner = f"{last_column.decode()}{last_row}"
        message = f"The sheet reaches to {corner}, which is more than the limit of {MOST_CELLS:,} cells."
        raise Blocked(message, hint="Delete stray cells, or save it as CSV.")


def _member_of(archive: zipfile.ZipFile, name: str) -> str | None:
    members = set(archive.namelist())
    if not {"xl/workbook.xml", "xl/_rels/workbook.xml.rels"} <= members:
        return None
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    links = {value for each in sheets if each.get("name") == name for key, value in each.items() if key.endswith("}id")}
    relations = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = (posixpath.join("/xl", each.get("Target", ""))[1:] for each in relations if each.get("Id") in links)
    return next((each for each in targets if each in members), None)
