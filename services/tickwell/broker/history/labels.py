"""Numbers for the names of apps and servers, so that rows hold no text.

A number is never given twice, so a copy of the table may lack a name but never has a wrong one. A name goes
once nothing holds its number: the ledger has the app of every run that is kept, and each sealed segment and
each page of remnants lists its servers.
"""

from collections.abc import Iterable, Mapping

import numpy as np
from sqlalchemy import Connection, select

from tickwell.broker.history import packing, schema
from tickwell.broker.history import rows as r
from tickwell.broker.history.database import chunks
from tickwell.broker.history.engines import Engine
from tickwell.broker.history.packing import Ints
from tickwell.broker.history.rows import Rows


class Labels:
    """The archiver's copy, which runs ahead of the table until `store`."""

    def __init__(self, ids: Mapping[str, int], last: int) -> None:
        self.ids, self.last = dict(ids), last
        self._new: list[tuple[int, str]] = []

    def add(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.ids:
                self.ids[name] = self.last = self.last + 1
                self._new.append((self.last, name))

    def store(self, conn: Connection, sql: Engine) -> None:
        if self._new:
            sql.insert_new(conn, schema.labels, self._new)
            self._new = []

    def unused(self, conn: Connection, apps: Ints, tail: Rows) -> list[str]:
        """The names that neither these apps nor any stored run stand for."""
        used = set(np.union1d(apps, tail.table[r.SERVER]).tolist())
        for table in (schema.segments, schema.remnants):
            for servers in conn.scalars(select(table.c.servers)):
                used.update(packing.unpack(servers)[0][0].tolist())
        return [name for name, label in self.ids.items() if label not in used]

    def drop(self, conn: Connection, names: Iterable[str]) -> None:
        for chunk in chunks(map(self.ids.pop, names)):
            conn.execute(schema.labels.delete().where(schema.labels.c.id.in_(chunk)))


def servers_of(rows: Rows) -> bytes:
    return packing.pack(np.unique(rows.table[r.SERVER])[None, :])
