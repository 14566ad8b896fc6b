"""Finished runs, their outputs, jobs' records and the audit trail, on SQLite or PostgreSQL.

The leading broker's `archiver` follows the journal into the `archive`. Runs are kept as columns (`rows`):
first as the batches of an open segment, then sorted into the blocks of a sealed one (`segments`), which
`retention` drops whole. The `ledger` counts them. Every broker answers from the database (`view`, `search`,
`reader`).
"""

from tickwell.broker.history.history import History

__all__ = ["History"]
