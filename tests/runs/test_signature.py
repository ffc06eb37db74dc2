import base64
import hashlib
import io
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import raes_gym
from raes_gym import InputError, open_run, seal, sign
from raes_gym.cli.sign_verb import sign as sign_verb
from raes_gym.verification.signature import key_id, signature_problems, signers
from tests.toy import play

needs_openssl = pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl command")


def make_keys(name="a"):
    key = Ed25519PrivateKey.generate()
    private = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())
    public = key.public_key().public_bytes(forms.Encoding.PEM, forms.PublicFormat.SubjectPublicKeyInfo)
    Path(f"{name}.pem").write_bytes(private)
    Path(f"{name}.pub").write_bytes(public)


def record():
    with raes_gym.make("CartPole-v1", "run") as env:
        play(env)


def problems(signer="a.pub"):
    return list(signature_problems(open_run("run"), signer))


def openssl(command):
    return subprocess.run(["openssl", *command.split()], check=True, capture_output=True).stdout


@pytest.fixture
def signed():
    make_keys()
    record()
    record()
    return Path("run", sign("run", "a.pem").file)


@needs_openssl
@pytest.mark.parametrize(
    "command",
    [
        "genpkey -algorithm ed25519",
        "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-384",
        "ecparam -name prime256v1 -genkey",
        "genpkey -algorithm RSA",
        "genpkey -algorithm ed25519 -aes256 -pass pass:secret",
    ],
)
def test_keys_as_openssl_makes_them(command, monkeypatch, capsys):
    record()
    openssl(f"{command} -out a.pem")
    openssl("pkey -in a.pem -passin pass:secret -pubout -out a.pub")
    monkeypatch.setattr("sys.stdin", io.StringIO("secret\n"))
    sign_verb(["run"], "a.pem")
    expected = hashlib.sha256(openssl("pkey -pubin -in a.pub -outform DER")).hexdigest()
    assert capsys.readouterr().out.startswith(f"Signed by key {expected}, in signatures/")
    assert (problems(), signers(open_run("run"))) == ([], [expected])


@needs_openssl
def test_a_stranger_checks_it_with_openssl_and_sha256_alone():
    make_keys()
    run = raes_gym.evaluate("CartPole-v1", "random", 2, out="run", workers=1)
    envelope = json.loads(Path("run", sign(run, "a.pem").file).read_text())
    payload = base64.b64decode(envelope["payload"])
    Path("signed").write_bytes(b"DSSEv1 28 application/vnd.in-toto+json %d %b" % (len(payload), payload))
    Path("sig").write_bytes(base64.b64decode(envelope["signatures"][0]["sig"]))
    assert b"Success" in openssl("pkeyutl -verify -pubin -inkey a.pub -rawin -in signed -sigfile sig")
    names = ["manifest.json", "run.json", "shards/00000/result.json", "shards/00001/result.json"]
    assert json.loads(payload)["subject"] == [
        {"name": name, "digest": {"sha256": hashlib.sha256(Path("run", name).read_bytes()).hexdigest()}}
        for name in names
    ]
    assert open_run("run").verify().ok


def test_it_fails_once_a_writer_is_added_until_it_is_signed_again(signed):
    with raes_gym.make("CartPole-v1", "run") as env:
        env.reset()
        assert problems() == ["writers/0002/header.json was added after the run was signed."]
        with pytest.raises(raes_gym.IncompleteRun, match="raes-gym seal"):
            sign("run", "a.pem")
    assert (len(problems()), signers(open_run("run"))) == (2, [])
    assert sign("run", "a.pem") == sign("run", "a.pem")
    assert problems() == []


def test_it_fails_once_the_last_writer_is_lost(signed):
    shutil.rmtree("run/writers/0001")
    assert problems()[1] == "writers/0001/seal.json was signed, and is missing."


def test_it_fails_once_a_writer_is_sealed_again(signed):
    Path("run/writers/0001/seal.json").unlink()
    assert seal("run")
    assert problems() == ["writers/0001/seal.json is not the one that was signed."]


def test_another_key_and_a_changed_statement_fail(signed):
    make_keys("b")
    assert problems("b.pub") == [f"signatures/{signed.name} is by another key, {key_id('a.pub')}."]
    envelope = json.loads(signed.read_text())
    envelope["payload"] = base64.b64encode(base64.b64decode(envelope["payload"]) + b" ").decode()
    signed.write_text(json.dumps(envelope))
    assert "forged or changed" in problems()[0]
    with pytest.raises(raes_gym.DamagedRun, match="Remove it"):
        sign("run", "a.pem")
    signed.unlink()
    assert problems() == ["The run is not signed."]


def test_strays_line_ends_and_other_signers_change_nothing(signed):
    make_keys("b")
    sign("run", "b.pem")
    Path("run/config.json").write_text("{}")
    for path in Path("run").rglob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert problems() == problems("b.pub") == []


def test_a_damaged_run_is_not_signed():
    make_keys()
    record()
    Path("run/writers/0000/actions.arrows").write_bytes(b"")
    with pytest.raises(raes_gym.DamagedRun):
        sign("run", "a.pem")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_key_as_windows_saves_it(signed, encoding):
    for path in (Path("a.pem"), Path("a.pub")):
        path.write_bytes(path.read_text().replace("\n", " \r\n").encode(encoding))
    assert (sign("run", "a.pem").file, problems()) == (f"signatures/{signed.name}", [])


def test_a_wrong_key_file_is_named(signed):
    with pytest.raises(InputError, match="holds a public key, and signing takes a private"):
        sign("run", "a.pub")
    with pytest.raises(InputError, match="holds a private key, and a signer is a public"):
        problems("a.pem")
    with pytest.raises(InputError, match="No such file"):
        problems("absent.pem")
    with pytest.raises(InputError, match=r"^A key is given as the path of its PEM file\.$"):
        sign("run", Path("a.pem").read_text())
