"""Fixtures over tests/harness. A module that shares one cluster among its tests makes it from `etcd`."""

import pytest

from harness import Authority, Cluster, Etcd, Postgres, process, serve_webhook
from tickwell.store.open import StoreOptions, open_store

LOG_TAIL = 6000


@pytest.fixture(scope="session")
def etcd(tmp_path_factory):
    """Shared, so a test must neither stop it nor fill it. Any scheduler on it may compact it."""
    with Etcd(tmp_path_factory.mktemp("etcd")) as server:
        yield server


@pytest.fixture
def etcd_trio(tmp_path):
    """Three members of the test's own."""
    with Etcd(tmp_path / "etcd", members=3) as servers:
        yield servers


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("postgres")) as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_database()


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def cluster(tmp_path, etcd):
    """A fresh prefix, with nothing started yet."""
    with Cluster(tmp_path / "cluster", etcd) as made:
        yield made


@pytest.fixture
def webhook():
    with serve_webhook() as hook:
        yield hook


@pytest.fixture
async def embedded_store(tmp_path):
    store = await open_store(StoreOptions(path=tmp_path / "store.db"))
    yield store
    await store.close()


@pytest.fixture
async def etcd_store(etcd):
    store = await open_store(etcd.options())
    yield store
    await store.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Adds to a failure's report the log of every process that is still in use."""
    report = yield
    if report.failed:
        for each in process.started:
            if tail := each.log_path.read_bytes()[-LOG_TAIL:].decode(errors="replace"):
                report.sections.append((str(each.log_path), tail))
    return report
