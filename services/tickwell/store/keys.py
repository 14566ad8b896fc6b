"""Every key, relative to the cluster's prefix, with the message that it holds."""

CLUSTER = "cluster"  # Cluster

# Definitions. One watch covers them all, and every write to one also writes VERSION.
DEFINITIONS = "defs/"
APPS = "defs/apps/"  # + name: StoredApp
CALENDARS = "defs/calendars/"  # + name: StoredCalendar
CHANNELS = "defs/channels/"  # + name: Channel
DRAINED = "defs/drained/"  # + server: empty
FLOWS = "defs/flows/"  # + name: Flow
JOBS = "defs/jobs/"  # + APP/NAME: StoredJob
VERSION = "defs/version"  # Version

TOKENS = "tokens/"  # + name: StoredToken

# The role and those who may hold it. One watch covers them all.
ELECTION = "election/"
ROLE = "election/role"  # Member, under its lease. The key's revision is the epoch.
MEMBERS = "election/members/"  # + server: Member, under its lease
SUCCESSION = "election/succession"  # Succession
HANDOVER = "election/handover"  # Handover

HEAD = "head"  # Head
JOURNAL = "journal/"  # + position: Part
ARCHIVED = "archived"  # the position that history holds, in decimal

BROKERS = "brokers/"  # + instance: BrokerMember, under its lease
LEADING_BROKER = "leading-broker"  # under its lease

# The directory of servers, which only brokers write. One watch covers it all.
DIRECTORY = "directory/"
HELLOS = "directory/hellos/"  # + server: Hello
SERVERS = "directory/servers/"  # + server: ServerState
QUESTIONS = "directory/questions/"  # + asking broker: Question, under its lease
ANSWERS = "directory/answers/"  # + asking broker/answering broker: Answer, under the asker's lease


def journal(position: int) -> str:
    return f"{JOURNAL}{position:016x}"


def position_of(key: str) -> int:
    return int(key[len(JOURNAL) :], 16)


def end_of(prefix: str) -> str:
    """The first key past all that start with `prefix`."""
    return prefix[:-1] + chr(ord(prefix[-1]) + 1)
