import pytest

from harness import Etcd
from tickwell.store.open import StoreOptions, open_store


@pytest.fixture(scope="session")
def quiet_etcd(tmp_path_factory):
    """No scheduler runs on it, so only a test compacts it."""
    with Etcd(tmp_path_factory.mktemp("quiet-etcd")) as server:
        yield server


@pytest.fixture(params=["etcd", "embedded"])
async def store(request, quiet_etcd, tmp_path):
    options = quiet_etcd.options() if request.param == "etcd" else StoreOptions(path=tmp_path / "store.db")
    opened = await open_store(options)
    yield opened
    await opened.close()
