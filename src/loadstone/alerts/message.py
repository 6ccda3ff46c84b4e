"""An alert, and its forms: a mail in text and HTML, and a post for chat."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import field
from email.message import EmailMessage
from email.policy import SMTP
from typing import TYPE_CHECKING, Any, Literal

from loadstone.errors import Problem
from loadstone.frozen import frozen
from loadstone.report.words import one_line, sentence, with_quotes

if TYPE_CHECKING:
    from loadstone.alerts.chat import Post

LONGEST_CELL = 120
MOST_COLUMNS = 12
REJECT_COLUMNS = ("file", "line", "column", "value", "reason")
_LONGEST_CAUSE = 700
Prose = Callable[[str], str]
"""Sets our own sentences. Data and commands stay as they are."""


@frozen
class Table:
    title: str
    columns: list[str]
    rows: list[list[str]]
    note: str = ""

    @classmethod
    def of(cls, title: str, columns: Sequence[str], rows: Iterable[Sequence[Any]], note: str = "") -> "Table":
        if len(columns) > MOST_COLUMNS:
            note = f"The first {MOST_COLUMNS} of {len(columns)} columns are shown. {note}".strip()
        head, *body = ([one_line(value, LONGEST_CELL) for value in row[:MOST_COLUMNS]] for row in (columns, *rows))
        return cls(title, head, body, note)

    @property
    def numeric(self) -> list[bool]:
        """Whether each column holds only numbers."""
        digits = str.maketrans("", "", ",.-")
        columns = ([row[index] for row in self.rows if row[index]] for index in range(len(self.columns)))
        return [bool(values) and all(it.translate(digits).isdecimal() for it in values) for values in columns]

    @property
    def rejects(self) -> list[dict[str, str]]:
        """Its rows, if they are rejected ones. A mail shows each as a paragraph, so that no reason is out of sight."""
        are_rejects = sorted(self.columns) == sorted(REJECT_COLUMNS)
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows] if are_rejects else []

    def as_text(self, prose: Prose) -> str:
        """A line for each row, since chat and mail show text in fonts that would not keep columns in line."""
        rows = [{**it, "reason": prose(it["reason"])}.values() for it in self.rejects] or self.rows
        pairs = ([f"{name} {value}" for name, value in zip(self.columns, row, strict=True) if value] for row in rows)
        lines = [f"{self.title}:" if self.title else "", *(f"- {', '.join(row)}" for row in pairs), prose(self.note)]
        return "\n".join(filter(None, lines))


@frozen
class Cause:
    """A problem or a warning, cut to what an alert has room for."""

    where: str
    message: str
    hint: str
    rows: Table | None
    printed: list[str]

    @classmethod
    def of(cls, problem: Problem, label: str = "") -> "Cause":
        columns = list(problem.rows[0]) if problem.rows else []
        rows = Table.of("", columns, ([row.get(name) for name in columns] for row in problem.rows[:5]))
        where = ", ".join(filter(None, (label, problem.where)))
        where, message, hint = (sentence(text, _LONGEST_CAUSE) for text in (where, problem.message, problem.hint))
        return cls(where, message, hint, rows if columns else None, [one_line(it) for it in problem.printed])

    def as_text(self, prose: Prose) -> str:
        told = str(Problem(prose(self.message), prose(self.hint), self.where))
        told += "".join(f"\n| {line}" for line in self.printed)
        return f"{told}\n{self.rows.as_text(prose)}" if self.rows else told


@frozen
class Attached:
    """An output in a mail."""

    table: Table
    file_name: str = ""
    csv: bytes | None = None


@frozen
class Message:
    kind: Literal["failure", "warning", "success"]
    subject: str
    """It holds no data."""
    summary: str
    facts: dict[str, str]
    causes: list[Cause]
    tables: list[Table]
    commands: dict[str, str]
    """By what each is for."""
    link: tuple[str, str] | None
    """Its label and its URL."""
    fields: dict[str, Any] = field(default_factory=dict)
    """For a program that reads a webhook."""
    log_url: str | None = None
    """Of the task that failed, where `link` leads elsewhere."""

    def as_text(self, attached: Sequence[Attached] = (), *, with_link: bool = True, prose: Prose = str) -> str:
        """What to do comes before the details, which chat may cut off."""
        lines = self.facts | self.commands | (dict([self.link]) if self.link and with_link else {})
        lines |= {"Open the log": self.log_url} if self.log_url else {}
        parts: list[Cause | Table] = [*self.causes, *(each.table for each in attached), *self.tables]
        facts = "\n".join(f"{label}: {value}" for label, value in lines.items())
        return "\n\n".join([prose(self.summary), facts, *(part.as_text(prose) for part in parts)])

    def as_mail(self, attached: Sequence[Attached] = ()) -> EmailMessage:
        from loadstone.report.html import render

        mail = EmailMessage(SMTP.clone(cte_type="7bit"))
        mail["Subject"] = with_quotes(self.subject)
        mail.set_content(self.as_text(attached, prose=with_quotes))
        mail.add_alternative(render("mail.html", message=self, attached=attached), subtype="html")
        for each in attached:
            if each.csv is not None:
                mail.add_attachment(each.csv, "text", "csv", filename=each.file_name, params={"charset": "utf-8"})
        return mail

    def as_post(self) -> "Post":
        from loadstone.alerts.chat import Post

        fields = self.fields | {"url": self.link[1] if self.link else None}
        return Post(self.kind, self.subject, self.as_text(with_link=False), self.link, fields)
