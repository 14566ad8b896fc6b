"""The flags of the services, in groups that `up` shares with them, and the options that each group makes."""

import re
import socket
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import click

from tickwell.cli.commands import (
    DURATION_MS,
    FILE,
    PAIRS,
    Parsed,
    merged,
    option,
    options,
    split_commas,
    variable_of,
)

if TYPE_CHECKING:
    from tickwell.agent.service import AgentOptions
    from tickwell.broker.options import BrokerOptions
    from tickwell.rpc.tls import Tls
    from tickwell.store.open import StoreOptions

Flags: TypeAlias = Mapping[str, Any]

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


def _parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", text.strip().lower())
    if not match or not float(match[1]):
        raise ValueError(f"{text!r} is not a size; write it like 500MB or 10GB")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))


def _parse_priority(text: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,9}", text.strip()):
        raise ValueError(f"{text!r} is not a whole number of at most nine digits")
    return int(text)


_SIZE = Parsed("size", _parse_size)
_TEXT = Parsed("text", str)


def flag(name: str, section: str = "Options", **keywords: Any) -> Callable[[Any], Any]:
    """A flag with its TICKWELL_* variable."""
    keywords.setdefault("show_default", keywords.get("default") not in (None, ""))
    return option(name, section=section, envvar=variable_of(name), show_envvar=True, **keywords)


name_flag = flag(
    "--name", default=socket.gethostname, show_default="the host name", help="The server's name."
)
priority_flag = flag(
    "--priority",
    default=0,
    type=Parsed("n", _parse_priority),
    metavar="N",
    help="Higher is preferred for the role.",
)
metrics_flag = flag("--metrics", metavar="ADDR", help="Serve /metrics and /healthz here.")
secrets_flag = flag(
    "--secrets", type=_FOLDER, metavar="DIR", help="The folder that ${secret:NAME} is read from."
)

etcd_flags = options(
    flag("--etcd", "Store", type=_TEXT, multiple=True, metavar="URLS", help="etcd's members, with commas."),
    flag(
        "--prefix", "Store", default="/tickwell/", help="Clusters with different prefixes can share an etcd."
    ),
    flag("--etcd-ca", "Store", type=FILE, help="The certificate to check etcd against."),
    flag("--etcd-cert", "Store", type=FILE, help="A client certificate for etcd."),
    flag("--etcd-key", "Store", type=FILE, help="Its key."),
    flag("--etcd-user", "Store", default="", help="A user in etcd."),
    flag(
        "--etcd-password",
        "Store",
        default="",
        help="Its password. Prefer the variable, which `ps` does not show.",
    ),
)
store_flags = options(
    etcd_flags,
    flag("--store-quota", "Store", type=_SIZE, help="The store's size limit. Default: etcd's own, or 2GiB."),
)
compact_flag = option(
    "--compact/--no-compact",
    section="Store",
    default=True,
    envvar="TICKWELL_COMPACT",
    show_envvar=True,
    help="Compact etcd's history. Turn it off only if something else does so.",
)
tls_flags = options(
    flag("--tls-cert", "TLS", type=FILE, help="The certificate to serve. Needed beyond loopback."),
    flag("--tls-key", "TLS", type=FILE, help="Its key."),
    flag("--tls-ca", "TLS", type=FILE, help="The certificate to check other services against."),
    flag("--insecure", "TLS", is_flag=True, help="Do without TLS, even beyond loopback."),
)
broker_flags = options(
    flag(
        "--listen",
        default="127.0.0.1:7400",
        metavar="ADDR",
        help="For the gRPC API. Port 0 picks a free one.",
    ),
    flag("--http", default="127.0.0.1:7480", metavar="ADDR", help="For the console, /metrics and /healthz."),
    flag(
        "--role-policy",
        type=click.Choice(["auto", "manual"]),
        default="auto",
        help="Under manual, the broker moves the role only when asked.",
    ),
    flag(
        "--history",
        "History",
        metavar="URL",
        help="sqlite:///PATH or postgresql://... Default: SQLite in the home.",
    ),
    flag("--retention", "History", type=DURATION_MS, default="7d", help="How long runs are kept."),
    flag("--history-size", "History", type=_SIZE, default="10GB", help="Past this, the oldest runs go."),
)


def agent_flags(section: str, allow: str) -> Callable[[Any], Any]:
    several: dict[str, Any] = {"type": _TEXT, "multiple": True}
    return options(
        flag("--module", section, **several, metavar="M", help="A dotted name or .py path with handlers."),
        flag(
            "--app", section, **several, metavar="A", help="Serve only this app. Default: all of its token's."
        ),
        flag("--label", section, type=PAIRS, multiple=True, help="For jobs and flows to choose servers by."),
        flag("--pool-size", section, default=128, metavar="N", help="The most tasks that run at once."),
        flag("--allow", section, default=allow, metavar="shell,http", help="What it runs besides handlers."),
        flag(
            "--grace",
            section,
            type=DURATION_MS,
            default="60s",
            help="How long running tasks get at shutdown.",
        ),
    )


def log_flags(level: str = "info") -> Callable[[Any], Any]:
    levels = click.Choice(["debug", "info", "warning", "error"], case_sensitive=False)
    return options(
        flag("--log-level", "Logs", type=levels, default=level, help="The least that is logged."),
        flag("--log-format", "Logs", type=click.Choice(["text", "json"]), default="text", help="On stderr."),
    )


def tls_of(flags: Flags) -> "Tls":
    from tickwell.rpc.tls import Tls

    return Tls(flags.get("tls_cert"), flags.get("tls_key"), flags.get("tls_ca"), flags.get("insecure", False))


def store_options(flags: Flags, embedded: Path | None = None) -> "StoreOptions":
    from tickwell.store.open import StoreOptions

    same = {
        name: flags[name]
        for name in ("prefix", "etcd_ca", "etcd_cert", "etcd_key", "etcd_user", "etcd_password")
    }
    return StoreOptions(
        etcd=split_commas(flags["etcd"]), path=embedded, quota=flags.get("store_quota") or 0, **same
    )


def broker_options(flags: Flags, history: Path) -> "BrokerOptions":
    from tickwell.broker.options import BrokerOptions

    if not flags["retention"]:
        raise click.BadParameter("0 would keep nothing; try 7d.", param_hint="'--retention'")
    if not flags["history"]:
        history.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return BrokerOptions(
        listen=flags["listen"],
        http=flags["http"],
        history=flags["history"] or f"sqlite:///{history}",
        retention_ms=flags["retention"],
        history_bytes=flags["history_size"],
        role_policy=flags["role_policy"],
        tls=tls_of(flags),
        secrets=flags["secrets"],
    )


def agent_options(flags: Flags) -> "AgentOptions":
    from tickwell.agent.service import AgentOptions

    return AgentOptions(
        brokers=flags.get("broker") or (),
        token_file=flags.get("token_file"),
        home=flags.get("home"),
        tls=tls_of(flags),
        name=flags["name"],
        apps=split_commas(flags["app"]),
        labels=merged(flags["label"]),
        modules=split_commas(flags["module"]),
        pool_size=flags["pool_size"],
        allow=[kind for kind in split_commas((flags["allow"],)) if kind != "none"],
        secrets=flags["secrets"],
        grace=flags["grace"] / 1000,
        metrics=flags.get("metrics"),
    )
