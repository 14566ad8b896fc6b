channels:
  - {name: sync-oncall, url: "http://127.0.0.1:9000/alerts"}  # your webhook, or any Apprise URL
jobs:
  - app: shop
    name: sync-orders
    second_delay: 1s
    distribution: grid
    handler: find_changes
    reduce: move_mark
    params: {source: source.db, replica: replica.db}  # relative to the agent's folder
    max_parallel: 4  # SQLite takes one writer at a time
    task_retries: 2
    retry_delay: 200ms
    timeout: 10m
    alerts: {notify: [sync-oncall]}
