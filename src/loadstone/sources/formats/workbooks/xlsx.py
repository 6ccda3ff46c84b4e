"""The sheets of an xlsx workbook and their looks. Patterns search a sheet, as parsing it again would take too long."""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from functools import lru_cache
from xml.etree import ElementTree

from loadstone.errors import Blocked
from loadstone.sources.formats.workbooks.looks import Looks, Shown, check_extent, shown_by

_FILLED_COLUMN = re.compile(rb'<c r="([A-Z]{1,3})[^>]*+(?<!/)>')
_LAST_FILLED_ROW = re.compile(rb'.*<c r="[A-Z]{1,3}(\d{1,8})"[^>]*(?<!/)>', re.DOTALL)
_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d{1,8}):[A-Z]+(\d{1,8})"')
_NEVER_CALCULATED = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)
_CALCULATED = re.compile(rb'<c r="(\w+)"[^>]*><f(?:[^>]*/>|[^>]*>[^<]*</f>)<v>([^<]*)</v>')
_ROW_OR_CELL = re.compile(rb"<(?:\w+:)?(row|c)(?=[\s/>])([^>]*)>")
_ADDRESS = re.compile(rb"""\sr=["']([A-Z]{0,3})(\d{1,8})["']""")


class Xlsx:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive, self._members = archive, {name.lower(): name for name in archive.namelist()}
        self._book = self._parsed("xl/workbook.xml")
        targets = {each.get("Id"): each.get("Target", "") for each in self._parsed("xl/_rels/workbook.xml.rels")}
        self._sheets: dict[str, str] = {}
        self.visible: list[str] = []
        """The names of the sheets that have cells and are not hidden."""
        for sheet in self._book.iterfind(".//{*}sheet"):
            name, link = sheet.get("name", ""), next((id_ for key, id_ in sheet.items() if key.endswith("}id")), None)
            self._sheets[name] = posixpath.join("/xl", targets.get(link, ""))[1:].lower()
            if sheet.get("state", "visible") == "visible" and "chartsheets/" not in self._sheets[name]:
                self.visible.append(name)

    def looks_of(self, name: str) -> Looks:
        """Blocks on a sheet that is too large, and on a formula with no stored result, which would be read as empty."""
        looks, styles = Looks(is_1904=self._is_set("workbookPr", "date1904")), self._styles()
        styled = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,8})"[^>]*? s="(%s)"[^>]*(?<!/)>' % b"|".join(styles))
        last_row, last_column, filled = 0, b"A", 0
        # A library that cannot calculate stores 0 for every formula, and asks to have them calculated on opening.
        all_zero, first_formula = self._is_set("calcPr", "fullCalcOnLoad"), b""
        for text in _with_addresses(self._blocks(self._sheets.get(name, ""))):
            if last := _LAST_FILLED_ROW.match(text):
                columns = _FILLED_COLUMN.findall(text)
                last_row, filled = max(last_row, int(last[1])), filled + len(columns)
                last_column = max({last_column, *columns}, key=_column)
            for letters, row, style in styled.findall(text) if styles else ():
                looks.shown[_column(letters)][int(row) - 1] = styles[style]
            for letters, top, bottom in _MERGED.findall(text) if b"mergeCell" in text else ():
                looks.merged[_column(letters)].append(range(int(top) - 1, int(bottom)))
            if formula := b"<f" in text and _NEVER_CALCULATED.search(text):
                raise _never_calculated(formula[1])
            if results := all_zero and b"<f" in text and _CALCULATED.findall(text):
                all_zero, first_formula = all(each == b"0" for _, each in results), first_formula or results[0][0]
        if all_zero and first_formula:
            raise _never_calculated(first_formula)
        reach = f"The sheet reaches to {last_column.decode()}{last_row}"
        check_extent(last_row * (_column(last_column) + 1), filled, reach)
        return looks

    def _parsed(self, member: str) -> ElementTree.Element:
        return ElementTree.fromstring(self._archive.read(self._members[member]) if member in self._members else "<a/>")

    def _is_set(self, element: str, flag: str) -> bool:
        return any(each.get(flag) in ("1", "true") for each in self._book.iterfind(f"{{*}}{element}"))

    def _styles(self) -> dict[bytes, Shown]:
        """The styles that add something to a number, by their index."""
        styles = self._parsed("xl/styles.xml")
        codes = {each.get("numFmtId"): each.get("formatCode", "") for each in styles.iterfind("{*}numFmts/*")}
        found = (shown_by(codes.get(each.get("numFmtId"), "")) for each in styles.iterfind("{*}cellXfs/*"))
        return {b"%d" % index: shown for index, shown in enumerate(found) if shown}

    def _blocks(self, member: str) -> Iterator[bytes]:
        """Each ends with a whole cell, but for the last."""
        if member in self._members:
            with self._archive.open(self._members[member]) as stream:
                pieces: list[bytes] = []
                while block := stream.read(1 << 20):
                    cells, end, rest = block.rpartition(b"</c>" if b"</c>" in block else b":c>")
                    if end:
                        yield b"".join([*pieces, cells, end])
                        pieces.clear()
                    pieces.append(rest)
                yield b"".join(pieces)


def _with_addresses(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Spells each cell as Excel does. Other writers use a prefix, put the address last, or leave it out."""
    row, column = 0, -1

    def addressed(tag: re.Match[bytes]) -> bytes:
        nonlocal row, column
        given = _ADDRESS.search(tag[2])
        if tag[1] == b"row":
            row, column = int(given[2]) if given else row + 1, -1
            return b""
        row, column = (int(given[2]), _column(given[1])) if given else (row, column + 1)
        return b'<c r="%s%d"%s>' % (_letters(column), row, tag[2])

    is_odd = False
    for text in blocks:
        is_odd = is_odd or b":c>" in text or bool(re.search(rb'<c[ >](?!r=")', text))
        yield _ROW_OR_CELL.sub(addressed, text) if is_odd else text


@lru_cache(maxsize=1 << 14)
def _column(letters: bytes) -> int:
    return int(sum((letter - 64) * 26**place for place, letter in enumerate(letters[::-1]))) - 1


def _letters(column: int) -> bytes:
    return (_letters(column // 26 - 1) if column >= 26 else b"") + bytes([65 + column % 26])


def _never_calculated(cell: bytes) -> Blocked:
    hint = "Open the workbook in a spreadsheet program, recalculate it and save it."
    return Blocked(f"The formula in cell {cell.decode()} was never calculated.", hint=hint)
