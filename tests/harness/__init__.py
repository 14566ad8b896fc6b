"""Starts real servers on loopback, for the tests, the benchmarks and the scripts. Knows nothing of pytest."""

from harness.certificates import Authority
from harness.cluster import Cluster, Service
from harness.etcd import Etcd
from harness.polling import async_eventually, eventually
from harness.ports import free_address, free_port
from harness.postgres import Postgres
from harness.process import Process, program
from harness.webhook import serve_webhook

__all__ = [
    "Authority",
    "Cluster",
    "Etcd",
    "Postgres",
    "Process",
    "Service",
    "async_eventually",
    "eventually",
    "free_address",
    "free_port",
    "program",
    "serve_webhook",
]
