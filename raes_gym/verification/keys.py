"""PEM keys as `openssl` makes them, and their ids."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from securesystemslib.signer import CryptoSigner, SSlibKey  # type: ignore[attr-defined]

from raes_gym.core.errors import InputError
from raes_gym.core.io_causes import cause_of
from raes_gym.runs.store import Location

_MOST_BYTES = 2**16
_LEAST_RSA_BITS = 2048
_MAKE_PRIVATE = "Make one with: openssl genpkey -algorithm ed25519 -out private.pem"
_MAKE_PUBLIC = "Make one with: openssl pkey -in private.pem -pubout -out public.pem"


class PassphraseNeeded(InputError):
    """A private key that is encrypted."""


def private_key(path: Location, passphrase: str | None = None) -> CryptoSigner:
    pem = _read(path)
    if b"PRIVATE KEY-----" not in pem or b"OPENSSH" in pem:
        raise InputError(f"{path} holds {_kind(pem)}, and signing takes a private PEM key. {_MAKE_PRIVATE}")
    is_encrypted = b"ENCRYPTED" in pem
    if is_encrypted and not passphrase:
        raise PassphraseNeeded(f"{path} is encrypted. Give its passphrase on stdin, or as passphrase=.")
    try:
        secret = os.fsencode(passphrase) if is_encrypted and passphrase else None
        key = serialization.load_pem_private_key(pem, secret)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        cause = "the passphrase is wrong" if is_encrypted else "it is damaged, or of an unknown kind"
        raise InputError(f"The key in {path} cannot be read: {cause}.") from None
    return CryptoSigner(key, _usable(key.public_key(), path))


def public_key(path: Location) -> SSlibKey:
    pem = _read(path)
    if b"PUBLIC KEY-----" not in pem:
        raise InputError(f"{path} holds {_kind(pem)}, and a signer is a public PEM key. {_MAKE_PUBLIC}")
    try:
        key = serialization.load_pem_public_key(pem)
    except (ValueError, UnsupportedAlgorithm):
        raise InputError(f"The key in {path} cannot be read: it is damaged, or of an unknown kind.") from None
    return _usable(key, path)


def _usable(key: Any, path: Location) -> SSlibKey:
    if isinstance(key, RSAPublicKey) and key.key_size < _LEAST_RSA_BITS:
        raise InputError(f"{path} is an RSA key of {key.key_size} bits, which can be forged. {_MAKE_PRIVATE}")
    der = key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    try:
        return SSlibKey.from_crypto(key, keyid=hashlib.sha256(der).hexdigest())
    except ValueError:
        raise InputError(
            f"{path} is no key of Ed25519, RSA or ECDSA on a NIST curve. {_MAKE_PRIVATE}"
        ) from None


def _read(path: Location) -> bytes:
    if not isinstance(path, str | os.PathLike) or "-----" in os.fsdecode(path):
        raise InputError("A key is given as the path of its PEM file.")  # without echoing a secret
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the key {path}: {cause_of(error)}") from None
    if len(content) > _MOST_BYTES:
        raise InputError(f"{path} is too large to be a key.")
    text = content.decode(json.detect_encoding(content), errors="replace")  # PowerShell's > writes UTF-16
    return "\n".join(map(str.strip, text.splitlines())).encode()


def _kind(pem: bytes) -> str:
    if b"OPENSSH" in pem or pem.startswith((b"ssh-", b"ecdsa-")):
        return "an SSH key"
    kinds = {b"PRIVATE KEY": "a private key", b"PUBLIC KEY": "a public key", b"CERTIFICATE": "a certificate"}
    return next((kind for label, kind in kinds.items() if label in pem), "no PEM text")
