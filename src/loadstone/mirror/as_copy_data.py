"""From PostgreSQL to PostgreSQL, rows stay in COPY's binary format. So every type is kept, and nothing is parsed."""

import hashlib
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from loadstone.databases.postgres_copy import CopyOut
from loadstone.frozen import frozen
from loadstone.mirror.carrying import Carrier, Fetched, Keep
from loadstone.mirror.choosing import Chosen
from loadstone.rows.relation import Relation
from loadstone.rows.staged import COPY_DATA, POSTGRES_TYPE, CopyData
from loadstone.sources.query.postgres import Postgres, spelt
from loadstone.sqltext import quote


@frozen
class CopyCarrier(Carrier):
    session: Postgres
    chosen: Chosen
    scratch: Path

    def fetch(self, sql: str, columns: Sequence[str]) -> Fetched:
        own, to_hash = self.chosen.table.columns, [it for it in columns if it in self.chosen.hashed]
        kinds = dict(self.session.columns(sql)) if to_hash else {}
        types = {it: "text" if it in to_hash else own[it].own_type for it in columns}
        values = {it: spelt(it, kinds[it]) if it in to_hash else quote(it) for it in columns}
        select = ", ".join(
            f"cast({value} as {types[it]})" if it in to_hash or own[it].needs_cast else value
            for it, value in values.items()
        )
        copy = CopyOut(self.session.session)
        blocks = copy.blocks(f"copy (select {select} from ({sql}) as q) to stdout (format binary)")
        if to_hash:
            from loadstone.mirror.hashing import hashed_block

            blocks = (hashed_block(block, {columns.index(it): kinds[it] for it in to_hash}) for block in blocks)
        path, digest = self.scratch / f"{secrets.token_hex(8)}{COPY_DATA}", hashlib.sha256()
        with path.open("wb") as file:
            for block in blocks:
                file.write(block)
                digest.update(block)
        return _CopyData(path, copy.count, {it: POSTGRES_TYPE + kind for it, kind in types.items()}, digest.hexdigest())


@dataclass
class _CopyData(Fetched):
    path: Path
    count: int
    columns: dict[str, str]
    sha256: str

    def types(self, so_far: Mapping[str, str]) -> dict[str, str]:
        return self.columns

    def digest(self) -> str:
        return self.sha256

    def as_they_are(self) -> CopyData:
        return CopyData("", self.columns, self.count, self.path)

    def staged(self, types: Mapping[str, str], keep: Keep) -> Relation:
        return Relation(files=[keep(self.path)], columns=dict(types), count=self.count)
