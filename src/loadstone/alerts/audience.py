"""Turns a pipeline's recipients into distinct addresses and chats, and tells each once."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from loadstone.alerts.mail import MailServer, bare_address, split_addresses
from loadstone.alerts.message import Attached, Message
from loadstone.alerts.receipts import Receipts
from loadstone.connections import Connections
from loadstone.errors import Problem
from loadstone.frozen import frozen
from loadstone.masking import mask
from loadstone.spec import templates
from loadstone.spec.notify import Recipient
from loadstone.spec.project import Job
from loadstone.workspace.run import plainly

if TYPE_CHECKING:
    from loadstone.alerts.chat import Chat

Attach = Callable[[tuple[str, ...]], list[Attached]]


@frozen
class Mailbox:
    address: str
    connection: str
    outputs: tuple[str, ...] = ()


@dataclass
class Audience:
    connections: Connections
    mailboxes: dict[str, Mailbox] = field(default_factory=dict)
    chats: dict["Chat", str] = field(default_factory=dict)
    """What the pipeline calls each."""
    unsent: list[Problem] = field(default_factory=list)

    @classmethod
    def find(cls, jobs: Sequence[Job], connections: Connections, recipients: list[Recipient]) -> "Audience":
        """Call it before a message is written: reading a connection is what gets its secrets masked."""
        audience = cls(connections)
        for recipient in recipients:
            for written in recipient.email:
                with audience._trying(f"mail to {written}"):
                    for address in split_addresses(templates.render(written)):
                        audience._add_mailbox(address, recipient)
            for service, reference in recipient.chats:
                with audience._trying(f"{service} {reference}"):
                    from loadstone.alerts.chat import Chat

                    audience.chats.setdefault(Chat.find(service, reference, connections), f"{service} {reference}")
        named = {job.pipeline.to for job in jobs} | {it for job in jobs for it in job.pipeline.read_connections}
        for name in filter(None, named | {mailbox.connection for mailbox in audience.mailboxes.values()}):
            with suppress(Exception):  # a connection that cannot be read may be the very cause to tell of
                connections.find(name)
        return audience

    def tell(self, message: Message, attach: Attach | None = None, receipts: Receipts | None = None) -> list[Problem]:
        """Gives what could not be sent."""
        receipts = receipts or Receipts()
        groups: dict[tuple[str, tuple[str, ...]], list[str]] = {}
        for key, mailbox in self.mailboxes.items():
            if not receipts.has(key):
                groups.setdefault((mailbox.connection, mailbox.outputs if attach else ()), []).append(mailbox.address)
        for (connection, outputs), addresses in groups.items():
            with self._trying(f"mail to {', '.join(addresses)}"):
                server = MailServer(self.connections[connection])
                refused = server.send(message.as_mail(attach(outputs) if attach else []), addresses)
                for address in addresses:
                    if address in refused:
                        self._note(f"mail to {address}", refused[address])
                    else:
                        receipts.add(address.lower())
        for chat, name in self.chats.items():
            if not receipts.has(chat.url):
                with self._trying(name):
                    chat.send(message.as_post())
                    receipts.add(chat.url)
        return self.unsent

    def _add_mailbox(self, written: str, recipient: Recipient) -> None:
        with self._trying(f"mail to {written}"):
            address = bare_address(written)
            known = self.mailboxes.get(address.lower(), Mailbox(address, recipient.connection))
            outputs = tuple(dict.fromkeys([*known.outputs, *recipient.attach]))
            self.mailboxes[address.lower()] = replace(known, outputs=outputs)

    @contextmanager
    def _trying(self, who: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            for problem in plainly(error).problems:
                self._note(who, problem)

    def _note(self, who: str, problem: Problem) -> None:
        unsent = Problem(mask(f"The alert was not sent. {problem.message}"), problem.hint, mask(who))
        if unsent not in self.unsent:
            self.unsent.append(unsent)
