"""The embedded store's SQLite file: the current value of each key, and the revision. Every call blocks."""

import sqlite3
from collections.abc import Sequence
from pathlib import Path

from tickwell.model.errors import FailedPrecondition, TickwellError, Unavailable
from tickwell.store.base import Delete, Item, Put, StoreFull
from tickwell.store.cluster import check_format

FORMAT = 1

_SETTINGS = """
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
PRAGMA journal_size_limit = 16777216;
PRAGMA synchronous = FULL;
PRAGMA secure_delete = OFF;
"""
_SCHEMA = f"""
BEGIN;
CREATE TABLE items (key TEXT PRIMARY KEY, value BLOB NOT NULL, revision INTEGER NOT NULL);
CREATE TABLE state (revision INTEGER NOT NULL);
INSERT INTO state VALUES (0);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
# A whole transaction is one INSERT into this view. Each statement gives up the interpreter lock, and
# getting it back from a busy event loop takes milliseconds.
_WRITES = """
CREATE TEMP VIEW writes (key, stop, value, revision) AS SELECT NULL, NULL, NULL, NULL;
CREATE TEMP TRIGGER write INSTEAD OF INSERT ON writes BEGIN
    DELETE FROM items WHERE key = new.key;
    DELETE FROM items WHERE key > new.key AND key < new.stop;
    INSERT INTO items SELECT new.key, new.value, new.revision WHERE new.value IS NOT NULL;
    UPDATE state SET revision = new.revision WHERE revision < new.revision;
END;
"""


class Disk:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():
                path.touch(mode=0o600)  # It holds the cluster's secret.
            self._db = sqlite3.connect(path, timeout=0, isolation_level=None)
        except (OSError, sqlite3.Error) as error:
            raise FailedPrecondition(
                f"cannot open the store {path} ({error}): choose another folder"
            ) from None

    def load(self) -> tuple[list[Item], int]:
        """Locks the file until `close`. Starts a new revision, because the leased keys have gone."""
        try:
            self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
            [(found,)] = self._db.execute("PRAGMA user_version")
            check_format(found, FORMAT, f"the store {self._path}")
            self._db.executescript(_SETTINGS + ("" if found else _SCHEMA) + _WRITES)
            self._db.execute("UPDATE state SET revision = revision + 1")
            [(revision,)] = self._db.execute("SELECT revision FROM state")
            return list(map(Item._make, self._db.execute("SELECT key, value, revision FROM items"))), revision
        except sqlite3.Error as error:
            raise self._explain(error) from None

    def write(self, ops: Sequence[Put | Delete], revision: int) -> None:
        """Durable once it returns. A leased key is written as absent, since no lease outlives the process."""
        values: list[object] = []
        for op in ops or [Delete("")]:
            if isinstance(op, Put):
                values += (op.key, "", None if op.lease else op.value, revision)
            else:
                values += (op.key, op.end, None, revision)
        try:
            self._db.execute(
                "INSERT INTO writes VALUES " + ",".join(["(?,?,?,?)"] * (len(values) // 4)), values
            )
        except sqlite3.Error as error:
            raise self._explain(error) from None

    def close(self) -> None:
        self._db.close()

    def _explain(self, error: sqlite3.Error) -> TickwellError:
        store = f"the store {self._path}"
        match error.sqlite_errorcode & 0xFF:
            case sqlite3.SQLITE_BUSY:
                return FailedPrecondition(
                    f"{store} is in use by another process: stop it, or choose another TICKWELL_HOME",
                    reason="STORE_IN_USE",
                )
            case sqlite3.SQLITE_FULL:
                return StoreFull(f"the disk that holds {store} is full: free some space", reason="STORE_FULL")
            case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
                return FailedPrecondition(f"{store} is damaged ({error}): move it away and restore a backup")
        return Unavailable(f"cannot write {store} ({error}): check its disk", reason="STORE_UNAVAILABLE")
