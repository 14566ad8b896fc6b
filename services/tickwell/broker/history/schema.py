"""Every table of the history database. Times are milliseconds, and positions count on through generations."""

from typing import Any

from sqlalchemy import DDL, BigInteger, Column, Index, Integer, LargeBinary, MetaData, Table, Text, event

FORMAT = 1

metadata = MetaData()

# SQLite stores a row under its key only if that is spelled INTEGER.
_Number = BigInteger().with_variant(Integer, "sqlite")


def _key(name: str, *, serial: bool = False) -> Column[int]:
    return Column(name, _Number, primary_key=True, autoincrement=serial)


def _numbers(*names: str) -> list[Column[int]]:
    return [Column(name, _Number, nullable=False, default=0) for name in names]


def _texts(*names: str) -> list[Column[str]]:
    return [Column(name, Text, nullable=False, default="") for name in names]


def _blobs(*names: str) -> list[Column[bytes]]:
    return [Column(name, LargeBinary, nullable=False) for name in names]


def _table(name: str, *items: Any, **options: Any) -> Table:
    return Table(f"tickwell_{name}", metadata, *items, **options)


# One row. See `view.State`.
state = _table(
    "state",
    _key("format"),
    *_texts("generation", "owner"),
    *_numbers("position", "origin", "time", "segment", "oldest", "ledger_position", "mending"),
    *_numbers("labels", "dropped_labels", "seq"),
    *_numbers("commits"),  # so that each one changes the row: SQLite would not sync for less
)

# Runs. The open segment is `batches`, and a sealed one is a row of `segments` with its `blocks`.
batches = _table("batches", _key("position"), *_blobs("data"))
segments = _table("segments", _key("segment"), *_numbers("sealed_at"), *_blobs("servers", "summary"))
blocks = _table(
    "blocks", _key("segment"), _key("number"), *_blobs("data"), postgresql_partition_by="LIST (segment)"
)
gaps = _table("gaps", _key("id", serial=True), *_numbers("since", "until", "found_at"))

OUTPUT_KEY = ("segment", "at", "uid", "seq", "attempt", "task", "task_attempt", "piece")
outputs = _table(
    "outputs",
    *map(_key, OUTPUT_KEY),
    *_numbers("received"),
    *_texts("server"),
    *_blobs("ending", "log"),  # `ending` is a task's last Output without its log, and else empty
    postgresql_partition_by="LIST (segment)",
    sqlite_with_rowid=False,
)

# What is kept of jobs, and outlives retention.
labels = _table("labels", _key("id"), *_texts("name"))  # of apps and servers
names = _table("names", _key("uid"), *_texts("job"))
ledger = _table("ledger", _key("page"), *_numbers("position"), *_blobs("data"))
remnants = _table("remnants", _key("page"), *_blobs("servers", "data"))  # last results, of dropped segments
imports = _table("imports", _key("id", serial=True), *_texts("generation"), *_blobs("totals"))

series = _table("series", _key("id", serial=True), *_numbers("step"), *_blobs("whole", "by_app"))
audit = _table("audit", _key("id", serial=True), *_blobs("event"))
activations = _table(
    "activations",
    _key("id", serial=True),
    *_texts("flow", "server"),
    *_numbers("started"),
    *_blobs("activation"),
    Index("tickwell_activations_flow", "flow", "started", "server", unique=True),
)

alerts = _table(
    "alerts",
    _key("id", serial=True),
    *_texts("key", "app", "job"),
    *_numbers("time"),
    *_blobs("alert"),
    Index("tickwell_alerts_key", "key", unique=True),
    Index("tickwell_alerts_app", "app", "id"),
    Index("tickwell_alerts_job", "job", "id"),
)
# An alert that a channel has not taken. The row goes when it does.
deliveries = _table(
    "deliveries",
    _key("alert"),
    Column("channel", Text, primary_key=True),
    *_texts("error"),
    *_numbers("abandoned"),
    Index("tickwell_deliveries_waiting", "abandoned", "channel", "alert"),
)
# The bursts of alerts that wait for their digest.
bursts = _table("bursts", Column("key", Text, primary_key=True), *_numbers("until"), *_blobs("alert"))

# Packed columns gain too little from PostgreSQL's compression to pay for it.
_UNCOMPRESSED = DDL("ALTER TABLE %(table)s ALTER data SET STORAGE EXTERNAL")  # type: ignore[no-untyped-call]
for _packed in (batches, blocks, ledger, remnants):
    event.listen(_packed, "after_create", _UNCOMPRESSED.execute_if(dialect="postgresql"))

# The tables that retention frees a segment at a time.
SEGMENTED = (blocks, outputs)
