"""A throwaway certificate authority."""

import subprocess
from pathlib import Path

from harness.process import program

_EXTENSIONS = """
[req]
distinguished_name = subject
[subject]
[authority]
basicConstraints = critical, CA:true
keyUsage = critical, keyCertSign
subjectKeyIdentifier = hash
[leaf]
subjectAltName = IP:127.0.0.1, DNS:localhost
extendedKeyUsage = serverAuth, clientAuth
authorityKeyIdentifier = keyid
"""


class Authority:
    """`cert` and `key` are signed by `ca`, and serve a server or a client on loopback."""

    def __init__(self, folder):
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        self.ca, self.cert, self.key = folder / "ca.pem", folder / "cert.pem", folder / "key.pem"
        (folder / "openssl.cnf").write_text(_EXTENSIONS)
        for command in (
            "ecparam -genkey -noout -name prime256v1 -out ca-key.pem",
            "ecparam -genkey -noout -name prime256v1 -out key.pem",
            "req -x509 -config openssl.cnf -extensions authority -key ca-key.pem -subj /CN=ca -out ca.pem",
            "req -new -config openssl.cnf -key key.pem -subj /CN=tickwell -out request.pem",
            "x509 -req -in request.pem -CA ca.pem -CAkey ca-key.pem -set_serial 1 -sha256 "
            "-extfile openssl.cnf -extensions leaf -out cert.pem",
        ):
            subprocess.run(
                [program("openssl"), *command.split()], cwd=folder, check=True, capture_output=True
            )
