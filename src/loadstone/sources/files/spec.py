"""A source of files."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from loadstone.spec import templates
from loadstone.spec.sources.base import BaseSource, Feed
from loadstone.spec.values import Duration, Template


def _known_encoding(name: str | None) -> str | None:
    try:
        "a".encode(name or "utf-8")
    except LookupError:
        raise ValueError(f"`{name}` is no encoding. Use a name like cp1252, latin-1 or shift_jis.") from None
    return name


def _one_character(given: str | None) -> str | None:
    separator = "\t" if given in ("tab", r"\t") else given
    if separator is not None and (len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0'):
        raise ValueError(f"`{given}` cannot separate fields. Use one ASCII character, or `tab`.")
    return separator


Encoding = Annotated[str | None, AfterValidator(_known_encoding)]
Delimiter = Annotated[str | None, AfterValidator(_one_character)]


class FileSource(BaseSource):
    """Files on disk, in a bucket or on an SFTP server."""

    file: Template
    """A path or a glob: in the project's folder, or starting with s3://, gs:// or sftp://."""
    format: Literal["csv", "tsv", "excel", "json", "jsonl", "parquet"] | None = None
    """The format, where the file's extension does not say."""
    encoding: Encoding = None
    """The code page of files that are not Unicode, such as cp1252."""
    delimiter: Delimiter = None
    """The separator between fields. The default finds a comma, semicolon, tab or bar in each file."""
    quotes: Literal["checked", "multiline", "none"] = "checked"
    """`multiline` trusts a quoted value whose lines look like rows, and `none` reads quotes as plain text."""
    header_row: int | None = Field(None, ge=0)
    """The line or sheet row that holds the headers, counted from 1. With 0 there is none, and columns go by order."""
    member: str | None = None
    """The name or glob of the file to read in a zip archive that holds several."""
    sheet: str | int | None = None
    """The sheet of a workbook, by its name or its number from 1. The default is the first."""
    decimal_mark: Literal[".", ","] | None = None
    """What stands before the fraction of a number."""
    nulls: list[str] = []
    """Values that mean null, besides the empty one."""
    records: str | None = None
    """The dotted path to a JSON file's list of records, or to its parallel arrays."""
    wait: Duration | None = None
    """How long a scheduled run waits for the file."""
    if_missing: Literal["fail", "skip"] = "fail"
    """What a run does when there is no file."""
    only_new: bool = False
    """Load each file once. Files are known by their content."""
    on_change: Literal["block", "correction", "new_delivery"] = "block"
    """What it means when a file that `only_new` has loaded has new content."""

    @model_validator(mode="after")
    def _on_change_needs_only_new(self) -> Self:
        if "on_change" in self.model_fields_set and not self.only_new:
            raise ValueError("`on_change` has no effect here. Add `only_new: true`, or remove it.")
        return self

    @property
    def feed(self) -> Feed:
        if self.only_new:
            return Feed.NEW_FILES
        return Feed.WINDOWED if templates.window_names(self.file) else Feed.SNAPSHOT

    @property
    def address(self) -> str:
        return self.file
