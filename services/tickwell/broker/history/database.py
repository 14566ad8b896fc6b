"""The history database, with the threads that keep its work off the event loop."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection, Table, exists, inspect, select
from sqlalchemy.exc import DBAPIError

from tickwell.broker.history import schema
from tickwell.broker.history.engines import Sqlite, engine_for
from tickwell.model.errors import Unavailable
from tickwell.store.cluster import check_format

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

_CALL_SECONDS = 20
_CHUNK = 500
_FULL = ("disk is full", "no space left", "disk i/o error", "could not extend", "disk quota")


class HistoryDown(Unavailable):
    def __init__(self, fault: str, remedy: str, reason: str) -> None:
        self.fault, self.remedy = fault, remedy
        super().__init__(f"{fault}; {remedy}", reason=reason)


class Database:
    def __init__(self, address: str) -> None:
        self.sql = engine_for(address)
        self._readers = ThreadPoolExecutor(4, "history-read")
        self._writers = ThreadPoolExecutor(self.sql.writers, "history-write")
        self._archiver = ThreadPoolExecutor(1, "history-archive")
        self._size, self._size_until = 0, 0.0
        # Uids mean other jobs in another cluster, so its history is closed until a restore adopts it.
        self.foreign = False

    async def open(self, generation: str, *, restoring: bool) -> None:
        await self.archive(self._open, generation, restoring)

    async def close(self) -> None:
        for pool in (self._readers, self._writers):
            pool.shutdown(wait=False, cancel_futures=True)
        # The archiver's last transaction ends first, unless the database hangs.
        await asyncio.wait([asyncio.wrap_future(self._archiver.submit(self.sql.engine.dispose))], timeout=5)
        self._archiver.shutdown(wait=False)

    async def read(
        self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **named: P.kwargs
    ) -> T:
        self._refuse_foreign()
        return await self.read_even_foreign(work, *args, **named)

    async def read_even_foreign(
        self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **named: P.kwargs
    ) -> T:
        def transact() -> T:
            with self.sql.reading() as conn:
                return work(conn, *args, **named)

        return await self._call(self._readers, transact)

    async def write(
        self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **named: P.kwargs
    ) -> T:
        """`work` must be safe to repeat."""
        self._refuse_foreign()

        def transact() -> T:
            with self.sql.writing() as conn:
                return work(conn, *args, **named)

        return await self._call(self._writers, transact)

    async def archive(self, work: Callable[..., T], *args: object) -> T:
        """Runs `work`, which makes its own transactions, on the archiver's one thread."""
        self._refuse_foreign()
        try:
            return await asyncio.get_running_loop().run_in_executor(self._archiver, work, *args)
        except (DBAPIError, sqlite3.Error, OSError) as error:
            raise self._down(error) from None

    def size(self, conn: Connection, *, fresh: bool = False) -> int:
        """In bytes. Measuring may visit thousands of files, so it is held to a hundredth of the time."""
        start = time.monotonic()
        if fresh or start >= self._size_until:
            self._size = self.sql.size(conn)
            self._size_until = start + min(100 * (time.monotonic() - start), 10)
        return self._size

    def failure(self, cause: str) -> HistoryDown:
        name = f"the history database {self.sql.address}"
        if any(words in cause.lower() for words in _FULL):
            remedy = "free space on its disk, or lower --history-size"
            return HistoryDown(f"{name} is out of space: {cause}", remedy, "HISTORY_FULL")
        return HistoryDown(f"{name} failed: {cause}", "check it and --history", "HISTORY_DOWN")

    def _refuse_foreign(self) -> None:
        if self.foreign:
            raise HistoryDown(
                f"{self.sql.address} holds the history of another cluster",
                "if that one's etcd is lost, `tickwell restore` its backup here; if not, check --etcd and "
                "--prefix, or give --history an empty database",
                "FOREIGN_HISTORY",
            )

    async def _call(self, pool: ThreadPoolExecutor, transact: Callable[[], T]) -> T:
        def attempt() -> T:
            try:
                return transact()
            except DBAPIError as error:
                if not error.connection_invalidated:
                    raise
                return transact()  # the connection dated from before a restart of the database

        try:
            async with asyncio.timeout(_CALL_SECONDS):
                return await asyncio.get_running_loop().run_in_executor(pool, attempt)
        except TimeoutError:
            raise self.failure(f"no answer in {_CALL_SECONDS} s") from None
        except DBAPIError as error:
            raise self._down(error) from None

    def _down(self, error: Exception) -> HistoryDown:
        cause = error.orig if isinstance(error, DBAPIError) else error
        return self.failure(str(cause).partition("\n")[0])

    def _open(self, generation: str, restoring: bool) -> None:
        self.sql.prepare(generation)
        with self.sql.writing(durable=True) as conn:
            self.sql.lock_schema(conn)
            if not inspect(conn).has_table(schema.state.name):
                schema.metadata.create_all(conn)
                conn.execute(schema.state.insert().values(format=schema.FORMAT, generation=generation))
                self.sql.add_segment(conn, 0)
            stored = conn.execute(select(schema.state.c.format)).scalar_one()
            check_format(stored, schema.FORMAT, f"the history database {self.sql.address}")
            held = conn.execute(select(schema.state.c.generation)).scalar_one()
            restored = exists().where(schema.imports.c.generation == generation)
            if held == generation or restoring or conn.scalar(select(restored)):
                return
        if not isinstance(self.sql, Sqlite):
            self.foreign = True
            return
        log.warning("%s was another cluster's history; it is now %s", self.sql.path, self.sql.set_aside(held))
        self._open(generation, restoring)


def chunks(values: Iterable[T]) -> Iterator[list[T]]:
    """Lists that are short enough for one statement."""
    whole = list(values)
    return (whole[start : start + _CHUNK] for start in range(0, len(whole), _CHUNK))


def trim(conn: Connection, table: Table, most: int) -> int:
    """Keeps the newest `most` ids of a table, and returns how many rows went."""
    # Two statements, since PostgreSQL may scan the whole table for a bound that it cannot see.
    last = (conn.exec_driver_sql(f"SELECT max(id) FROM {table.name}").scalar() or 0) - most
    return conn.exec_driver_sql(f"DELETE FROM {table.name} WHERE id <= {last}").rowcount if last > 0 else 0
