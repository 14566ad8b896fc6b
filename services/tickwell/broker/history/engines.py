"""All that differs between SQLite and PostgreSQL."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, LargeBinary, Table, Text, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from tickwell.broker.history import schema
from tickwell.model.errors import FailedPrecondition, InvalidArgument

Row = tuple[Any, ...]


class Sqlite:
    kind = "sqlite"
    writers = 1
    mark = "?"  # a parameter in a statement

    def __init__(self, url: URL) -> None:
        self.path = Path(url.database or "").expanduser()
        self.address = str(self.path)
        self.engine = create_engine(
            URL.create("sqlite", database=self.address),
            connect_args={"timeout": 10, "isolation_level": None},
            pool_size=8,
            hide_parameters=True,
        )
        event.listen(self.engine, "connect", self._configure)
        self._writing = threading.Lock()  # SQLite's own wait for a lock sleeps and polls

    @staticmethod
    def _configure(driver: sqlite3.Connection, _: object) -> None:
        if not driver.execute("PRAGMA page_count").fetchone()[0]:
            driver.executescript("PRAGMA page_size=8192; PRAGMA auto_vacuum=INCREMENTAL")
        driver.executescript("PRAGMA journal_mode=WAL; PRAGMA journal_size_limit=4194304")

    def prepare(self, generation: str) -> None:
        """Makes the file, which holds jobs' output, for its owner alone."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if not self.path.exists():
            self.path.touch(0o600)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A transaction that sees one snapshot, taken at its first statement."""
        with self.engine.begin() as conn:
            conn.exec_driver_sql("BEGIN")
            yield conn

    @contextmanager
    def writing(self, *, durable: bool = False) -> Iterator[Connection]:
        """Every commit survives a kill. A durable one, and all before it, survive a power cut too."""
        with self._writing, self.engine.begin() as conn:
            level = "FULL" if durable else "NORMAL"
            if conn.info.get("synchronous") != level:
                conn.exec_driver_sql(f"PRAGMA synchronous={level}")
                conn.info["synchronous"] = level
            conn.exec_driver_sql("BEGIN IMMEDIATE")
            yield conn

    def insert_new(self, conn: Connection, table: Table, rows: Sequence[Row]) -> None:
        """Inserts whole rows in bulk, passing over those that exist."""
        marks = ", ".join([self.mark] * len(table.columns))
        conn.exec_driver_sql(f"INSERT OR IGNORE INTO {table.name} VALUES ({marks})", list(rows))

    def size(self, conn: Connection) -> int:
        sql = (
            "SELECT (page_count - freelist_count) * page_size "
            "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        return int(conn.exec_driver_sql(sql).scalar_one())

    def lock_schema(self, conn: Connection) -> None:
        """The transaction has the whole file already."""

    def evict_archiver(self) -> None:
        """There is no second broker."""

    def is_used_by(self, conn: Connection, generation: str) -> bool:
        return False

    def add_segment(self, conn: Connection, segment: int) -> None:
        """Segments share their tables."""

    def drop_segment(self, conn: Connection, segment: int) -> None:
        for table in schema.SEGMENTED:
            conn.execute(table.delete().where(table.c.segment == segment))

    def release_space(self) -> None:
        with self._writing, self.engine.connect() as conn:
            driver: Any = conn.connection.driver_connection
            # Only a script is stepped to its end, and each step frees one page.
            # The file shrinks at a checkpoint, which must wait for readers or it may not happen at all.
            driver.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(FULL)")

    def set_aside(self, generation: str) -> Path:
        """Moves another cluster's history out of the way, and says where to."""
        self.engine.dispose()  # the last connection folds the log into the file
        return self.path.rename(self.path.with_name(f"{self.path.name}.{generation}"))


class Postgres:
    kind = "postgresql"
    writers = 3
    mark = "%s"

    def __init__(self, url: URL) -> None:
        self.address = url.set(query={}).render_as_string(hide_password=True)
        patience = {"connect_timeout": "5", "tcp_user_timeout": "15000", "keepalives_idle": "10"}
        url = url.set(drivername="postgresql+psycopg", query={**patience, **url.query})
        try:
            self.engine = create_engine(
                url, pool_size=8, hide_parameters=True, connect_args={"prepare_threshold": None}
            )
        except ImportError:
            raise FailedPrecondition(
                "PostgreSQL history needs its driver; install tickwell[postgresql]",
                reason="NO_DRIVER",
                field="history",
            ) from None
        event.listen(self.engine, "connect", self._configure)
        self._generation = ""

    def _configure(self, driver: Any, _: object) -> None:
        driver.execute("SELECT set_config('application_name', %s, false)", [f"tickwell {self._generation}"])
        # The locks of a frozen broker must neither last nor be waited for without end.
        driver.execute(
            "SET idle_in_transaction_session_timeout = '30s'; SET lock_timeout = '3s';"
            "SET statement_timeout = '60s'; SET synchronous_commit = on; SET jit = off"
        )
        driver.commit()

    def prepare(self, generation: str) -> None:
        """The database is the operator's to create. Sessions are named for `is_used_by`."""
        self._generation = generation

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self.engine.connect().execution_options(isolation_level="REPEATABLE READ") as conn:
            yield conn

    @contextmanager
    def writing(self, *, durable: bool = False) -> Iterator[Connection]:
        with self.engine.begin() as conn:
            yield conn

    def insert_new(self, conn: Connection, table: Table, rows: Sequence[Row]) -> None:
        types = {Text: "text", LargeBinary: "bytea"}
        arrays = ", ".join(f"%b::{types.get(type(column.type), 'bigint')}[]" for column in table.columns)
        conn.exec_driver_sql(
            f"INSERT INTO {table.name} SELECT * FROM unnest({arrays}) ON CONFLICT DO NOTHING",
            [tuple(map(list, zip(*rows, strict=True)))],
        )

    def size(self, conn: Connection) -> int:
        sql = (
            "SELECT coalesce(sum(pg_total_relation_size(oid)), 0) FROM pg_class "
            "WHERE relkind = 'r' AND starts_with(relname, 'tickwell_') AND pg_table_is_visible(oid)"
        )
        return int(conn.exec_driver_sql(sql).scalar_one())

    def lock_schema(self, conn: Connection) -> None:
        conn.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext('tickwell'))")

    def evict_archiver(self) -> None:
        """Ends the transaction of an archiver that froze in the middle of one."""
        with self.writing() as conn:
            conn.exec_driver_sql(
                "SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid) "
                f"WHERE relation = '{schema.state.name}'::regclass AND mode = 'RowExclusiveLock' "
                "AND datname = current_database() AND usename = current_user"
            )

    def is_used_by(self, conn: Connection, generation: str) -> bool:
        """Whether a broker of that generation is running: each checks on history every 10 s."""
        sql = (
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() "
            "AND application_name = %s AND coalesce(state_change, now()) > now() - interval '30s'"
        )
        return bool(conn.exec_driver_sql(sql, (f"tickwell {generation}",)).scalar_one())

    def add_segment(self, conn: Connection, segment: int) -> None:
        for table in schema.SEGMENTED:
            # Attaching, unlike PARTITION OF, waits for no reader.
            name = f"{table.name}_{segment}"
            conn.exec_driver_sql(f"CREATE TABLE {name} (LIKE {table.name} INCLUDING STORAGE)")
            conn.exec_driver_sql(
                f"ALTER TABLE {table.name} ATTACH PARTITION {name} FOR VALUES IN ({segment})"
            )

    def drop_segment(self, conn: Connection, segment: int) -> None:
        for table in schema.SEGMENTED:
            conn.exec_driver_sql(f"DROP TABLE {table.name}_{segment}")

    def release_space(self) -> None:
        """A dropped table's files are gone already."""


Engine = Sqlite | Postgres


def engine_for(address: str) -> Engine:
    with suppress(ArgumentError, ValueError):
        url = make_url(address)
        if url.drivername == "sqlite" and url.database not in (None, "", ":memory:") and not url.host:
            return Sqlite(url)
        if url.get_backend_name() in ("postgresql", "postgres"):
            return Postgres(url)
    raise InvalidArgument(
        f"{address.rpartition('@')[2][:80]!r} is not a history database; "
        "write sqlite:///PATH or postgresql://USER@HOST/DATABASE",
        reason="BAD_HISTORY",
        field="history",
    )
