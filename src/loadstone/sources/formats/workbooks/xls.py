"""The looks of a sheet in an xls workbook."""

import io
import re
import struct

import xlrd

from loadstone.errors import Blocked
from loadstone.sources.formats.workbooks.looks import Looks, shown_by

_MERGED_CELLS_RECORD = re.compile(rb"\xe5\x00(?=(....))", re.DOTALL)


def looks_of(content: bytes, name: str) -> Looks:
    options = {"formatting_info": True, "on_demand": True, "ragged_rows": True, "ignore_workbook_corruption": True}
    try:
        book = xlrd.open_workbook(file_contents=content, logfile=io.StringIO(), **options)
        styles = [
            None if xf.is_style else shown_by(book.format_map[xf.format_key].format_str or "") for xf in book.xf_list
        ]
        # xlrd is slow at cells, so it reads them only if the workbook may have something to show.
        sheet = book.sheet_by_name(name) if any(styles) or _may_have_merged_cells(book.mem) else None
    except Exception as error:  # xlrd has no error of its own for most damage
        message = f"The formats of this xls workbook cannot be read ({error})."
        raise Blocked(message, hint="Open it in a spreadsheet program, and save it as xlsx.") from None
    looks = Looks(is_1904=bool(book.datemode))
    if sheet is None:
        return looks
    for top, end, column, _ in sheet.merged_cells:
        looks.merged[column].append(range(top, end))
    for row in range(sheet.nrows) if any(styles) else ():
        for column, kind in enumerate(sheet.row_types(row)):
            if kind == xlrd.XL_CELL_NUMBER and (shown := styles[sheet.cell_xf_index(row, column)]):
                looks.shown[column][row] = shown
    return looks


def _may_have_merged_cells(stream: bytes) -> bool:
    """Such a record gives its size and its count of ranges, each of 8 bytes. Other bytes seldom agree so."""
    heads = (struct.unpack("<HH", head) for head in _MERGED_CELLS_RECORD.findall(stream))
    return any(count and size == 2 + 8 * count for size, count in heads)
