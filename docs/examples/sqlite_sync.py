"""Keeps a table in one SQLite file in step with another. sqlite_sync.yaml runs it, round after round.

Every insert or update in the source gives its row the next `version`. A round copies the versions past the
replica's mark, a page a task, and moves the mark only if every page was copied. Copying twice is harmless.
"""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from tickwell import Context, Map, handler

PAGE = 500
ORDERS = "CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, total INTEGER, version INTEGER)"


def source(ctx: Context) -> closing[sqlite3.Connection]:
    # Read-only, so that a missing file is a failure and not a new, empty database.
    return closing(sqlite3.connect(f"{Path(ctx.params['source']).absolute().as_uri()}?mode=ro", uri=True))


def replica(ctx: Context) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(ctx.params["replica"], timeout=30))


@handler
def find_changes(ctx: Context) -> Map:
    with replica(ctx) as db:
        db.execute(ORDERS)
        db.execute("CREATE TABLE IF NOT EXISTS mark AS SELECT 0 AS version")
        [mark] = db.execute("SELECT version FROM mark").fetchone()
    with source(ctx) as db:
        [newest] = db.execute("SELECT coalesce(max(version), 0) FROM orders").fetchone()
    return Map(copy_page, ([after, min(after + PAGE, newest)] for after in range(mark, newest, PAGE)))


@handler
def copy_page(ctx: Context) -> dict[str, int]:
    with source(ctx) as db:
        rows = db.execute("SELECT * FROM orders WHERE version > ? AND version <= ?", ctx.item).fetchall()
    with replica(ctx) as db, db:
        db.executemany(
            "INSERT INTO orders VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE "
            "SET total = excluded.total, version = excluded.version WHERE excluded.version > version",
            rows,
        )
    return {"rows": len(rows), "through": ctx.item[1]}


@handler
def move_mark(ctx: Context) -> int:
    pages = [result for result in ctx.results if result.level == "copy_page"]
    if pages and all(page.ok for page in pages):
        with replica(ctx) as db, db:
            db.execute("UPDATE mark SET version = ?", [max(page.value["through"] for page in pages)])
    return sum(page.value["rows"] for page in pages if page.ok)


if __name__ == "__main__":  # Adds that many orders to source.db, as a shop would.
    with closing(sqlite3.connect("source.db", timeout=30)) as db, db:
        db.execute(ORDERS)
        db.execute("CREATE INDEX IF NOT EXISTS by_version ON orders (version)")
        insert = "INSERT INTO orders (total, version) SELECT ?, coalesce(max(version), 0) + 1 FROM orders"
        db.executemany(insert, ([total] for total in range(int(sys.argv[1]))))
