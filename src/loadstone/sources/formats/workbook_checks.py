"""Checks a zipped workbook for `sheets`: calamine tells neither of a huge sheet nor of uncalculated formulas."""

import posixpath
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree
from xml.parsers import expat

from loadstone.errors import Blocked

MOST_CELLS = 50_000_000
_WITH_CONTENT = re.compile(rb'<(?:\w+:)?c r="([A-Z]{1,3})(\d{1,8})"[^>]*(?<!/)>')
_NEVER_CALCULATED = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)
_CALCULATED = re.compile(rb'<c r="(\w+)"[^>]*><f(?:[^>]*/>|[^>]*>[^<]*</f>)<v>([^<]*)</v>')
_FEWER_CELLS = "Delete stray cells, or save it as CSV."


def check_workbook(path: Path) -> str:
    """The kind of a workbook. calamine lays out all sheets of an ods file as it opens it, so they are measured now."""
    if not zipfile.is_zipfile(path):
        return "xls"
    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.bin" in archive.namelist():
            raise Blocked("This is a binary workbook (xlsb), which is not read.", hint="Save it as xlsx.")
        if "content.xml" not in archive.namelist():
            return "xlsx"
        parser = expat.ParserCreate()
        parser.StartElementHandler = _OdsExtent().note
        with archive.open("content.xml") as stream:
            parser.ParseFile(stream)
    return "ods"


@dataclass
class _OdsExtent:
    """Follows how far the sheets' content reaches. One element may stand for a million rows."""

    earlier_cells: int = 0
    row: int = 0
    column: int = 0
    last_row: int = 0
    last_column: int = 0

    def note(self, tag: str, attributes: dict[str, str]) -> None:
        if tag in ("table:table-cell", "table:covered-table-cell"):
            self.column += _count(attributes.get("table:number-columns-repeated"))
            if "office:value-type" in attributes:
                self.last_row, self.last_column = self.row, max(self.last_column, self.column)
                if self.earlier_cells + self.last_row * self.last_column > MOST_CELLS:
                    message = f"The sheets reach over more than the limit of {MOST_CELLS:,} cells."
                    raise Blocked(message, hint=_FEWER_CELLS)
        elif tag == "table:table-row":
            self.row, self.column = self.row + _count(attributes.get("table:number-rows-repeated")), 0
        elif tag == "table:table":
            self.earlier_cells += self.last_row * self.last_column
            self.row = self.last_row = self.last_column = 0


def _count(repeated: str | None) -> int:
    return int(repeated[:18]) if repeated and repeated.isdecimal() else 1


def check_sheet(path: Path, name: str) -> None:
    """A sheet is held in memory from corner to corner, and a formula with no stored result would be read as empty."""
    with zipfile.ZipFile(path) as archive:
        if not (member := _member_of(archive, name)):
            return
        last_row, last_column, rest = 0, b"A", b""
        # A library that cannot calculate stores 0 for every formula, and asks to have them calculated on opening.
        all_zero, first_formula = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml"), b""
        with archive.open(member) as stream:
            while block := stream.read(1 << 20):
                text, rest = rest + block, block[-8192:]
                if found := _WITH_CONTENT.findall(text):
                    last_row = max(last_row, int(found[-1][1]))
                    last_column = max({last_column, *dict(found)}, key=lambda letters: (len(letters), letters))
                if formula := b"<f" in text and _NEVER_CALCULATED.search(text):
                    raise _never_calculated(formula[1])
                if results := all_zero and b"<f" in text and _CALCULATED.findall(text):
                    all_zero, first_formula = all(each == b"0" for _, each in results), first_formula or results[0][0]
    if all_zero and first_formula:
        raise _never_calculated(first_formula)
    if last_row * sum((letter - 64) * 26**place for place, letter in enumerate(last_column[::-1])) > MOST_CELLS:
        corner = f"{last_column.decode()}{last_row}"
        message = f"The sheet reaches to {corner}, which is more than the limit of {MOST_CELLS:,} cells."
        raise Blocked(message, hint=_FEWER_CELLS)


def _never_calculated(cell: bytes) -> Blocked:
    hint = "Open the workbook in a spreadsheet program, recalculate it and save it."
    return Blocked(f"The formula in cell {cell.decode()} was never calculated.", hint=hint)


def _member_of(archive: zipfile.ZipFile, name: str) -> str | None:
    members = set(archive.namelist())
    if not {"xl/workbook.xml", "xl/_rels/workbook.xml.rels"} <= members:
        return None
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    links = {value for each in sheets if each.get("name") == name for key, value in each.items() if key.endswith("}id")}
    relations = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = (posixpath.join("/xl", each.get("Target", ""))[1:] for each in relations if each.get("Id") in links)
    return next((each for each in targets if each in members), None)
