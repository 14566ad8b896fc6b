"""Opens the store that the options name."""

from dataclasses import dataclass, field
from pathlib import Path

from tickwell.model.errors import InvalidArgument
from tickwell.store.base import DEFAULT_QUOTA, Store

DEFAULT_PREFIX = "/tickwell/"


@dataclass(frozen=True)
class StoreOptions:
    etcd: list[str] = field(default_factory=list)  # URLs, or HOST:PORT
    prefix: str = DEFAULT_PREFIX
    path: Path | None = None  # the embedded store's file, used if `etcd` is empty
    etcd_ca: Path | None = None
    etcd_cert: Path | None = None
    etcd_key: Path | None = None
    etcd_user: str = ""
    etcd_password: str = field(default="", repr=False)
    quota: int = 0  # in bytes; 0 asks etcd, and failing that assumes its default


async def open_store(options: StoreOptions) -> Store:
    # Imported here so that a process loads only the store that it uses.
    if options.etcd:
        from tickwell.store.etcd import EtcdStore

        return await EtcdStore.open(options)
    if options.path:
        from tickwell.store.embedded import EmbeddedStore

        return await EmbeddedStore.open(options.path, options.quota or DEFAULT_QUOTA)
    raise InvalidArgument("no etcd is named: give its URLs, such as http://127.0.0.1:2379", field="--etcd")
