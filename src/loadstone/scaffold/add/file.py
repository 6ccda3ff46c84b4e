"""Proposes the source for a file, or for the series of dated files that it belongs to."""

import glob
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import date
from typing import Any

from loadstone.errors import Blocked, Failed, Problem
from loadstone.frozen import frozen
from loadstone.ports.reading import Part, Reading, open_source
from loadstone.rows.shapes import EdgeInDoubt
from loadstone.scaffold.add.edges import likely_settings, settings_to_keep
from loadstone.scaffold.add.encoding import propose_encoding
from loadstone.scaffold.add.pipeline_file import name_from
from loadstone.scaffold.add.profile import Settle
from loadstone.scaffold.add.proposal import Proposal, Summary, propose
from loadstone.sources.files.spec import FileSource
from loadstone.sources.formats.grid import EmptySheet, TwoHeaders
from loadstone.sources.formats.json_shapes import RecordsElsewhere
from loadstone.sources.formats.text import NotUnicode
from loadstone.spec import templates
from loadstone.spec.columns import TEMPORAL, Column
from loadstone.spec.path_dates import dates_in
from loadstone.spec.project import Project
from loadstone.user_paths import with_home

_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)([-_.]?)(\d\d)\2(\d\d)(?!\d)")
_DAY = "day"

Choose = Callable[[str, list[str]], str]
"""Picks one of several answers to a question. The first is the default."""


@frozen
class FileProposal:
    proposal: Proposal
    remarks: dict[str, str]


def address_of(given: str, project: Project) -> str:
    """A path as a pipeline writes it: from the project's folder, if it lies there."""
    if "://" in given:
        return given
    path = with_home(given).absolute()
    path = path.parent.resolve() / path.name
    literal = path.exists()
    inside = path.relative_to(project.root) if path.is_relative_to(project.root) else path
    address = glob.escape(inside.as_posix()) if literal and re.search(r"[{*?]", str(inside)) else inside.as_posix()
    return (address.replace("{", "[{]") if literal else address) + ("/*" if path.is_dir() else "")


def default_name(address: str) -> str:
    """From the file's name without its date, or else from its folder's."""
    for piece in reversed(address.split("/")[-2:]):
        words = _DATE.sub(" ", re.sub(r"(\.[A-Za-z]\w{1,6}){1,2}$", "", piece))
        if re.search(r"[^\W_]", words):
            return name_from(words)
    return "data"


def propose_file(spec: FileSource, reading: Reading, settle: Settle, choose: Choose) -> FileProposal:
    if not open_source(spec, reading).presence().found:
        raise Failed(f"There is no file {spec.file}.", hint="Check its path.")
    if not (dated := _series(spec.file) or _series_in_folder(spec, reading)):
        return _propose(spec, reading, settle, choose)
    series = spec.model_copy(update={"file": dated[0], "only_new": True})
    try:
        found = _propose(series, reading, settle, choose)
    except Blocked as error:
        found = _propose(spec, reading, settle, choose)
        message = f"Only this file is loaded, as not all of {dated[0]} can be read: {error.problems[0]}"
        found.proposal.warnings.append(Problem(message))
    else:
        found = _with_day(found, dated[1], reading)
        found.remarks["only_new"] = f'or else one day a run, with file: "{dated[1]}"'
    return found


def _with_day(found: FileProposal, path: str, reading: Reading) -> FileProposal:
    """Rows that have no date of their own get their file's, unless that path would match other files too."""
    spec = found.proposal.spec
    if _DAY in spec.columns or any(each.type in TEMPORAL for each in spec.columns.values()):
        return found
    before, spelling, after = re.split(r"\{date:?(.*)\}", path)
    columns = spec.columns | {_DAY: Column(type="date", format=spelling or None)}
    named = spec.model_copy(update={"file": f"{before}{{{_DAY}}}{after}", "columns": columns})
    if len(open_source(named, reading).presence().found) == len(found.proposal.report.parts):
        found.proposal.spec, found.proposal.notes[_DAY] = named, "from the file's name"
        days = sorted(day for part in found.proposal.report.parts for day in dates_in(part.name.rpartition("/")[2]))
        found.proposal.summaries[_DAY] = Summary(0, len(set(days)), min(days, default=None), max(days, default=None))
    return found


def _propose(spec: FileSource, reading: Reading, settle: Settle, choose: Choose) -> FileProposal:
    """Pins what the file turns out to need, and starts over."""
    remarks: dict[str, str] = {}
    warnings: list[Problem] = []

    def pin(remark: str = "", **options: Any) -> FileSource:
        remarks.update(dict.fromkeys(options, remark))
        return spec.model_copy(update=options)

    sheets_seen, spec_given = spec.sheet is not None, set(spec.model_fields_set)
    while True:
        parts = open_source(spec, reading).parts()
        try:
            if not sheets_seen and len(sheets := _sheets(parts[0])) > 1:
                tables = [name for name in sheets if _width(spec, name, reading) > 1] or sheets
                sheet, sheets_seen = choose("Which sheet holds the table?", tables), True
                spec = pin(_others(sheet, sheets), sheet=sheet)
                warnings.append(Problem(f"Only the sheet `{sheet}` is read. {remarks['sheet']}.", "See --sheet."))
                continue
            proposal = propose(spec, parts, reading, settle)
        except NotUnicode as error:
            encoding, words = propose_encoding(error)
            spec = pin(encoding=encoding)
            warnings.append(words)
        except EdgeInDoubt as doubt:
            likely = likely_settings(doubt)
            if all(getattr(spec, key) == value or key in spec_given for key, value in likely.items()):
                raise
            if likely.get("header_row") == 0 and not all(map(_lacks_header, parts)):
                raise
            spec = pin(doubt.problems[0].message.partition(": `")[0].rstrip("."), **likely)
            chosen = ", ".join(f"`{key}: {value}`" for key, value in likely.items())
            warnings.append(replace(doubt.problems[0], hint=f"The pipeline has {chosen}. Change it if that is wrong."))
        except RecordsElsewhere as error:
            widest_first = sorted(error.choices, key=error.choices.__getitem__, reverse=True)
            path = choose("Where are the records?", widest_first)
            spec = pin(_others(path, widest_first), records=path)
            if len(widest_first) > 1:
                warnings.append(Problem(f"Only `{path}` is read. {remarks['records']}.", "See --records."))
        else:
            proposal.spec = proposal.spec.model_copy(update=settings_to_keep(spec, proposal.report))
            proposal.warnings[:0] = warnings
            return FileProposal(proposal, remarks)


def _lacks_header(part: Part) -> bool:
    try:
        next(part.chunks(), None)
    except EdgeInDoubt as doubt:
        return not isinstance(doubt, TwoHeaders)
    return False


def _others(chosen: str, names: list[str]) -> str:
    others = [name for name in names if name != chosen]
    return f"The file also has {', '.join(others[:8])}" if others else ""


def _series(address: str) -> tuple[str, str] | None:
    """If a file's name holds one date: the glob for all such files, and the path with `{date}`."""
    folder, slash, name = address.rpartition("/")
    if len(found := list(_DATE.finditer(name))) != 1 or re.search(r"[*?\[{]", address):
        return None
    year, gap, month, day = found[0].groups()
    try:
        date(int(year), int(month), int(day))
    except ValueError:
        return None
    before, after = folder + slash + name[: found[0].start()], name[found[0].end() :]
    placeholder = "{date}" if gap == "-" else f"{{date:%Y{gap}%m{gap}%d}}"
    return before + re.sub(r"\d", "?", found[0][0]) + after, before + placeholder + after


def _series_in_folder(spec: FileSource, reading: Reading) -> tuple[str, str] | None:
    """If the names of a folder's files differ only in their date."""
    if not spec.file.endswith("/*") or templates.column_names(spec.file):
        return None
    found = {_series(spec.file[:-1] + it.name.rpartition("/")[2]) for it in open_source(spec, reading).parts()}
    return found.pop() if len(found) == 1 else None


def _sheets(part: Part) -> list[str]:
    if not re.search(r"\.(xls.?|ods)$", part.name, re.IGNORECASE):
        return []
    try:
        return next((list(chunk.layout.sheets) for chunk in part.chunks() if chunk.layout), [])
    except EmptySheet as error:
        return error.sheets


def _width(spec: FileSource, sheet: str, reading: Reading) -> int:
    with suppress(Blocked):
        for chunk in open_source(spec.model_copy(update={"sheet": sheet}), reading).parts()[0].chunks():
            return int(chunk.rows.num_columns)
    return 0
