"""Every limit that a user can meet. docs/limits.md has them in words, and tests/limits compares the two."""

KIB = 1024
MIB = 1024 * KIB

# Definitions
NAME_LENGTH = 128
JOB_BYTES = 64 * KIB
MIN_INTERVAL_MS = 100
DURATION_MS = 3660 * 86_400_000
END_OF_TIME_MS = 7_258_118_400_000  # the start of 2200: `at` and `start` come before it, and cron ends there
CRON_LENGTH = 1000
JSON_DEPTH = 100  # of params and shards
FLOW_POOL_SIZE = 100_000
FAN_TASKS = 1000  # instances or shards
MAX_CONCURRENCY = 1000
RETRIES = 100
JOBS_PER_SUB_APP = 1000
JOBS = 2_000_000
BATCH_JOBS = 5000
PAGE_SIZE = 5000
PAGE_BYTES = 3 * MIB  # a page ends early past this, to stay under gRPC's 4 MiB a message
CHANGES_SHOWN = 1000  # by one Apply
SUB_APPS_SHOWN = 20_000  # as many as fit one message
PAST_SCHEDULES = 3  # of one job, kept for a scheduler that was away when they were replaced
APPS = 100_000
SHARED_DEFINITIONS = 1000  # calendars or channels, of each kind
DEFINITION_BYTES = 256 * KIB  # any one stored definition
TOKENS = 10_000
PENDING_WRITES = 20_000  # calls waiting in one broker
MANIFEST_BYTES = 1024 * MIB  # of a file, and of one Apply, encoded
BACKUP_BYTES = 4096 * MIB  # of a backup's contents, uncompressed

# Files
# YAML aliases may add this much to a file, and this many times its own size.
ALIAS_BYTES = 16 * MIB
ALIAS_GROWTH = 100
CSV_TITLE_LINES = 50

# Runs
QUEUED_RUNS = 100  # of one job, under overlap: queue
OPEN_RUNS = 10_000  # of one job
BACKFILL_RUNS = 10_000
TRIGGER_PARAMS_BYTES = 64 * MIB  # of all open runs together
NO_AGENT_WAIT_MS = 24 * 3_600_000
MAX_BACKOFF_MS = 3_600_000
RECEIPTS = 100_000
RECEIPT_MS = 3_600_000
REQUEST_ID_LENGTH = 128

# Tasks
RESULT_BYTES = 1 * MIB
ITEM_BYTES = 64 * KIB
GRID_TASKS = 2_000_000
GRID_DEPTH = 16
FAILURES_ON_RECORD = 10  # of each level of a grid
RUN_MEMORY_BYTES = 256 * MIB  # the items and results of one run

# Agents
POOL_SIZE = 10_000
TASK_LOG_BYTES = 1 * MIB  # the start of a task's log; of the rest, only the tail is kept
TASK_LOG_TAIL_BYTES = 64 * KIB
TASK_ERROR_LENGTH = 2000
REASON_LENGTH = 200
HTTP_TIMEOUT_MS = 30_000  # of a job that sets no timeout
HTTP_RESPONSE_BYTES = 64 * KIB  # more is not read; also the longest header
SECRET_BYTES = 64 * KIB
UNSENT_OUTPUT_BYTES = 64 * MIB  # in one agent; past this, outputs are dropped and counted
AGENT_GAUGES = 100
VOUCH_MS = 600_000  # how long a handler may hold the interpreter lock before its agent is lost

# Servers and flows
SERVERS = 5000
HELLO_BYTES = 256 * KIB  # an agent's apps, labels and handlers
LOAD_SERIES_SECONDS = 300
FORGET_SERVER_MS = 3_600_000  # after its agent has gone
FLOWS = 200
CONDITION_LENGTH = 1000
CONDITION_DEPTH = 32
FLOW_OWED_BYTES = 256 * KIB  # one server's one-off actions that wait to be carried out

# History and alerts
RECENT_RESULTS = 10  # of each job, whatever retention has dropped
RUN_RESULTS_BYTES = 2 * MIB + 64 * KIB  # the items, results and errors shown in one answer about a run
AUDIT_EVENTS = 100_000
AUDIT_TARGET_LENGTH = 500
ACTIVATIONS = 10_000  # of all flows together
ALERTS = 100_000
ALERT_SEND_SECONDS = 10
ALERT_RETRY_MS = 24 * 3_600_000  # then a channel is no longer tried with it

# The journal
JOURNAL_BYTES = 512 * MIB  # past this, entries go unarchived

# The console
CONSOLE_SESSIONS = 10_000  # of one broker; past this, the longest idle is signed out
CONSOLE_SESSIONS_PER_TOKEN = 100
CONSOLE_SESSION_MS = 12 * 3_600_000  # idle
CONSOLE_LINK_MS = 24 * 3_600_000  # a one-time sign-in link
CONSOLE_FORM_BYTES = 1 * MIB
CONSOLE_OUTPUT_BYTES = 256 * KIB  # of a run, on its page; the download has the rest
CONSOLE_TASKS = 200  # of a run, on its page

# Calls
MESSAGE_BYTES = 32 * MIB
TOKEN_LOOKUPS = 256  # calls waiting for the store to say whether their token exists
