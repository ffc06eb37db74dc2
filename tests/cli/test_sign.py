import io
import json
from pathlib import Path

from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import raes_gym


def test_several_runs_are_signed_with_one_passphrase(cli, monkeypatch):
    key, locked = Ed25519PrivateKey.generate(), pem.BestAvailableEncryption(b"open up")
    Path("private.pem").write_bytes(key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, locked))
    public = key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo)
    Path("public.pem").write_bytes(public)
    for name in "ab":
        raes_gym.evaluate("CartPole-v1", "random", 1, out=name)
    monkeypatch.setattr("sys.stdin", io.StringIO("open up\n"))

    status, printed = cli("sign", "a", "b", "--key", "private.pem", "--json")

    assert (status, len(json.loads(printed))) == (0, 2)
    assert [raes_gym.open_run(name).verify(signer="public.pem").ok for name in "ab"] == [True, True]
