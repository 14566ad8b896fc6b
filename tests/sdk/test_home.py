import pytest

from tickwell import InvalidArgument, Unauthenticated, Unavailable
from tickwell.home import Home, find_broker, private_file


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in ("BROKER", "TOKEN", "TOKEN_FILE"):
        monkeypatch.delenv(f"TICKWELL_{name}", raising=False)
    monkeypatch.setenv("TICKWELL_HOME", str(tmp_path))
    home = Home()
    with home.lock():
        home.save_token("local")
        home.publish("127.0.0.1:7400")
        yield home


def test_the_local_token_goes_to_the_local_server_alone(home, monkeypatch):
    for brokers in (None, "127.0.0.1:7400", "localhost:7400"):
        assert find_broker(brokers)[:2] == (["127.0.0.1:7400"], "local")
    for brokers in ("127.0.0.1:7401", "127.0.0.1:7400,127.0.0.1:7401"):
        with pytest.raises(Unauthenticated, match="TICKWELL_TOKEN"):
            find_broker(brokers)
    monkeypatch.setenv("TICKWELL_BROKER", "127.0.0.1:7401")
    with pytest.raises(Unauthenticated):
        find_broker()


def test_an_address_that_a_killed_server_left_is_not_used(home, tmp_path):
    left = tmp_path / "left"
    left.mkdir()
    for name in ("address", "token", "lock"):
        (left / name).write_bytes((home.path / name).read_bytes())
    with pytest.raises(Unavailable, match="tickwell up"):
        find_broker(home=left)


def test_arguments_beat_variables_which_beat_the_home(home, monkeypatch, tmp_path):
    monkeypatch.setenv("TICKWELL_TOKEN", "variable")
    (tmp_path / "file").write_bytes(b"\xef\xbb\xbffile\r\n")
    assert find_broker().token == "variable"
    assert find_broker(token_file=tmp_path / "file").token == "file"
    assert find_broker("a:1, b:2", "given")[:2] == (["a:1", "b:2"], "given")


@pytest.mark.parametrize("address", ["nowhere", "http://a:7400", "a:0", "a:65536", ":7400"])
def test_a_bad_address_is_refused(home, address):
    with pytest.raises(InvalidArgument, match="HOST:PORT"):
        find_broker(address, "token")


def test_a_private_file_appears_whole_or_not_at_all(tmp_path):
    path = tmp_path / "file"
    with private_file(path) as file:
        file.write(b"old")
    with pytest.raises(KeyboardInterrupt), private_file(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), path.read_bytes(), path.stat().st_mode & 0o777) == (
        [path],
        b"old",
        0o600,
    )
