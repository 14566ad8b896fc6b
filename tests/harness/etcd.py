"""A real etcd of one or more members, on free loopback ports."""

import dataclasses
import os
import platform
import uuid
from pathlib import Path

import grpc
from aetcd import rpc

from harness.ports import free_address
from harness.process import Process, program
from tickwell.store.keys import end_of
from tickwell.store.open import StoreOptions

_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]


class EtcdMember(Process):
    def __init__(self, name, folder, tls):
        # etcd 3.4 starts on Arm only with this variable.
        arm = {"ETCD_UNSUPPORTED_ARCH": "arm64"} if platform.machine() in ("aarch64", "arm64") else {}
        env = {key: value for key, value in os.environ.items() if not key.startswith("ETCD_")} | arm
        super().__init__(name, [], folder / f"{name}.log", env=env)
        self.address = free_address()
        self.url = f"{'https' if tls else 'http'}://{self.address}"
        self.peer_url = f"http://{free_address()}"
        self._tls = tls

    def channel(self):
        """A blocking channel, for aetcd's stubs."""
        if not self._tls:
            return grpc.insecure_channel(self.address, _OPTIONS)
        files = (path.read_bytes() for path in (self._tls.ca, self._tls.key, self._tls.cert))
        return grpc.secure_channel(self.address, grpc.ssl_channel_credentials(*files), _OPTIONS)

    def status(self):
        with self.channel() as channel:
            return rpc.MaintenanceStub(channel).Status(rpc.StatusRequest(), timeout=2)

    def ready(self):
        self.wait_until(lambda: self.status().leader, "a leader", ignore=[grpc.RpcError])
        return self


class Etcd:
    """With `tls`, an Authority, it demands client certificates. `flags` go to every member."""

    def __init__(self, folder, members=1, *, flags=(), tls=None):
        folder = Path(folder)
        self.tls = tls
        self.members = [EtcdMember(f"etcd-{number + 1}", folder, tls) for number in range(members)]
        self.urls = [member.url for member in self.members]
        if tls:
            flags = [*flags, "--client-cert-auth", f"--trusted-ca-file={tls.ca}"]
            flags += [f"--cert-file={tls.cert}", f"--key-file={tls.key}"]
        if members == 1:  # It has only itself to wait for.
            flags = ["--heartbeat-interval=50", "--election-timeout=250", *flags]
        for member in self.members:
            member.command = [
                program("etcd"),
                f"--name={member.name}",
                f"--data-dir={folder / member.name}",
                f"--listen-client-urls={member.url}",
                f"--advertise-client-urls={member.url}",
                f"--listen-peer-urls={member.peer_url}",
                f"--initial-advertise-peer-urls={member.peer_url}",
                "--initial-cluster=" + ",".join(f"{each.name}={each.peer_url}" for each in self.members),
                "--snapshot-count=5000",  # as docs/operations.md advises
                "--logger=zap",
                "--log-level=warn",
                *flags,
            ]

    def start(self):
        """Starts the members that are not running."""
        for member in [member.spawn() for member in self.members if not member.running]:
            member.ready()
        return self

    def leader(self):
        """The leading member. None may be frozen."""
        running = [member for member in self.members if member.running]
        return running[0].wait_until(
            lambda: next((m for m in running if (s := m.status()).leader == s.header.member_id), None),
            "a leader",
            ignore=[grpc.RpcError],
        )

    def options(self, prefix=None, **fields):
        """For `open_store`, by default under a prefix that nothing else uses."""
        if self.tls:
            fields = {"etcd_ca": self.tls.ca, "etcd_cert": self.tls.cert, "etcd_key": self.tls.key} | fields
        return StoreOptions(**{"etcd": self.urls, "prefix": prefix or f"/{uuid.uuid4().hex[:12]}/"} | fields)

    def delete(self, prefix):
        """As `etcdctl del --prefix`, which every release allows when it is full."""
        with self.members[0].channel() as channel:
            request = rpc.DeleteRangeRequest(key=prefix.encode(), range_end=end_of(prefix).encode())
            rpc.KVStub(channel).DeleteRange(request, timeout=10)

    def require_password(self, options):
        """Turns authentication on. Returns the options with a user who may use their prefix and no more."""
        password, prefix = uuid.uuid4().hex, options.prefix
        keys = rpc.Permission(permType="READWRITE", key=prefix.encode(), range_end=end_of(prefix).encode())
        with self.members[0].channel() as channel:
            auth = rpc.AuthStub(channel)
            for name in ("root", "tickwell"):
                auth.UserAdd(
                    rpc.AuthUserAddRequest(name=name, password=password, options=rpc.UserAddOptions())
                )
                auth.RoleAdd(rpc.AuthRoleAddRequest(name=name))
                auth.UserGrantRole(rpc.AuthUserGrantRoleRequest(user=name, role=name))
            auth.RoleGrantPermission(rpc.AuthRoleGrantPermissionRequest(name="tickwell", perm=keys))
            auth.AuthEnable(rpc.AuthEnableRequest())
        return dataclasses.replace(options, etcd_user="tickwell", etcd_password=password)

    def close(self):
        for member in self.members:
            member.close()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.close()
