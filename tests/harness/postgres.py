"""A real PostgreSQL on a free loopback port."""

import glob
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

from harness.ports import free_port
from harness.process import Process, program

_FOLDERS = (
    "/usr/lib/postgresql/*/bin",
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
)


class Postgres(Process):
    def __init__(self, log_folder):
        initdb = Path(program("initdb", *(folder for pattern in _FOLDERS for folder in glob.glob(pattern))))
        # PostgreSQL refuses to run as root, and its stand-in cannot enter root's folders.
        self._data = Path(tempfile.mkdtemp(prefix="tickwell-postgres-"))
        user = {}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self._data, nobody.pw_uid, nobody.pw_gid)
        self._password = uuid.uuid4().hex
        (self._data / "password").write_text(self._password)
        setup = "-D data -U tickwell --pwfile=password --auth=password -E UTF8 --locale=C --no-sync"
        subprocess.run([initdb, *setup.split()], cwd=self._data, check=True, capture_output=True, **user)
        self.port = free_port()
        command = [initdb.with_name("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", ""]
        super().__init__("postgres", command, Path(log_folder) / "postgres.log", cwd=self._data, **user)

    def ready(self):
        self.wait_for("ready to accept connections")
        return self

    def url(self, database="postgres"):
        return f"postgresql://tickwell:{self._password}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty database, as `--history` takes it."""
        import psycopg

        name = f"test_{uuid.uuid4().hex[:12]}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def stop(self, timeout=30):
        self.signal(signal.SIGINT)  # SIGTERM would wait for every client to leave.
        self.thaw()
        return self.wait(timeout)

    def close(self):
        if self.running:
            self.stop()  # A kill would leave its shared memory behind.
        super().close()
        shutil.rmtree(self._data, ignore_errors=True)
