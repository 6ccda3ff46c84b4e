"""The keys of a `file` source."""

from datetime import timedelta
from typing import ClassVar, Literal, Self

from pydantic import model_validator

from loadstone.spec.reach import Feed
from loadstone.spec.read_options import ReadOptions
from loadstone.spec.source import BaseSource, OnChange, ParsedSource
from loadstone.spec.values import Duration, Template


class FileSource(ParsedSource):
    """Files on disk, in a bucket or on an SFTP server."""

    file: Template
    """A path or a glob: in the project's folder, or starting with s3://, gs:// or sftp://."""
    format: Literal["csv", "tsv", "excel", "json", "jsonl", "parquet"] | None = None
    """The format, where the file's extension does not say."""
    wait: Duration | None = None
    """How long a scheduled run waits for the file."""
    if_missing: Literal["fail", "skip"] = "fail"
    """What a run does when there is no file."""
    only_new: bool = False
    """Load each file once. Files are known by their content."""
    on_change: OnChange = "block"
    """What it means when a file that `only_new` has loaded has new content."""

    reader: ClassVar[str] = "loadstone.sources.files.source:FileReader"
    window_advice: ClassVar[tuple[str, str]] = (
        "path",
        "For files that arrive at any time, use `only_new: true`. Otherwise name the window in full, as with {start}",
    )

    @classmethod
    def in_place_of(cls, source: BaseSource, file: str) -> "FileSource":
        """What `--source` reads: one file, under the source's own contract and read options."""
        if isinstance(source, FileSource):
            return source.model_copy(update={"file": file, "if_missing": "fail"})
        contract = {key: getattr(source, key) for key in BaseSource.model_fields if key != "connection"}
        return cls(
            file=file, **contract, **{key: getattr(source.read_options, key) for key in ReadOptions.model_fields}
        )

    @model_validator(mode="after")
    def _on_change_needs_only_new(self) -> Self:
        if "on_change" in self.model_fields_set and not self.only_new:
            raise ValueError("`on_change` has no effect here. Add `only_new: true`, or remove it.")
        return self

    @property
    def feed(self) -> Feed:
        return Feed.NEW_FILES if self.only_new else super().feed

    @property
    def address(self) -> str:
        return self.file

    @property
    def keys_beside_the_rows(self) -> set[str]:
        return super().keys_beside_the_rows | {"wait", "if_missing", "on_change", *(["file"] if self.only_new else [])}

    @property
    def path(self) -> str:
        return self.file

    @property
    def longest_wait(self) -> timedelta | None:
        return self.wait

    @property
    def changed_file_is(self) -> OnChange:
        return self.on_change
