"""The signature claim: an in-toto statement in a DSSE envelope, over the run file and every seal.

Seals bind all else, so with integrity a signature covers each byte of a run.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import Error as EnvelopeError
from securesystemslib.signer import Key  # type: ignore[attr-defined]

from raes_gym.core.argument_json import canonical_json
from raes_gym.core.errors import DamagedRun, IncompleteRun
from raes_gym.core.space_json import MALFORMED
from raes_gym.runs import documents
from raes_gym.runs.documents import SIGNATURE_PATTERN, START_PATTERN
from raes_gym.runs.reader import StoredRun
from raes_gym.runs.store import Location
from raes_gym.verification.integrity import require_integrity
from raes_gym.verification.keys import private_key, public_key

PAYLOAD_TYPE = "application/vnd.in-toto+json"
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE = "urn:raes-gym:run:v1"


class Signature(NamedTuple):
    file: str  # within the run
    key_id: str  # the SHA-256 of the public key's DER form


def sign(run: StoredRun, key: Location, passphrase: str | None = None) -> Signature:
    """Add a signature to a sealed and intact run."""
    signer = private_key(key, passphrase)
    if run.unsealed:
        raise IncompleteRun(f"Only a sealed run is signed, and in {run.store} {run.unsealed[0]}.")
    subjects = _subjects(run)
    require_integrity(run)
    statement = {
        "_type": STATEMENT_TYPE,
        "subject": [{"name": name, "digest": {"sha256": digest}} for name, digest in subjects.items()],
        "predicateType": PREDICATE_TYPE,
        "predicate": {
            "digest": run.digest,
            "episodes": len(run.episodes),
            **({"request": run.request.digest} if run.request else {}),
        },
    }
    envelope = Envelope(canonical_json(statement).encode(), PAYLOAD_TYPE, {})
    key_id = envelope.sign(signer).keyid
    file = f"signatures/{hashlib.sha256(key_id.encode() + envelope.payload).hexdigest()[:16]}.json"
    if not run.store.create(file, canonical_json(envelope.to_dict()).encode() + b"\n"):
        found = _read(run, file)
        if not (found and found.subjects == subjects and _is_by(found.envelope, signer.public_key)):
            raise DamagedRun(f"{file} stands where this signature belongs, and is damaged. Remove it.")
    return Signature(file, key_id)


def key_id(signer: Location) -> str:
    return str(public_key(signer).keyid)


def signature_problems(run: StoredRun, signer: Location) -> Iterator[str]:
    """None if this key has signed the run as it now stands. A bad key file raises at once."""
    return _problems(run, public_key(signer))


def signers(run: StoredRun) -> list[str]:
    """The ids of the keys that are said to have signed the run as it now stands. Only a key can prove it."""
    signed = [found for file in _files(run) if (found := _read(run, file))]
    subjects = _subjects(run) if signed else {}
    return sorted({key for each in signed if each.subjects == subjects for key in each.key_ids})


class _Signed(NamedTuple):
    envelope: Envelope
    subjects: dict[str, str]

    @property
    def key_ids(self) -> list[str]:
        return [key for key in self.envelope.signatures if re.fullmatch("[0-9a-f]{64}", str(key))]


def _problems(run: StoredRun, key: Key) -> Iterator[str]:
    standing, stale, others = _subjects(run), None, []
    for file in _files(run):
        found = _read(run, file)
        if found is None:
            others.append(f"{file} is not a signature of a run.")
        elif key.keyid not in found.key_ids:
            others.append(
                f"{file} is by another key, {', '.join(found.key_ids[:3]) or 'which it does not name'}."
            )
        elif not _is_by(found.envelope, key):
            others.append(f"{file} names this key, and was forged or changed.")
        elif found.subjects == standing:
            return
        else:
            changes = list(_changes(found.subjects, standing))
            stale = min(stale or changes, changes, key=len)
    yield from stale or others or ["The run is not signed."]


def _changes(signed: dict[str, str], standing: dict[str, str]) -> Iterator[str]:
    for name in sorted({*signed, *standing}):
        if name not in signed:
            yield f"{name} was added after the run was signed."
        elif name not in standing:
            yield f"{name} was signed, and is missing."
        elif signed[name] != standing[name]:
            yield f"{name} is not the one that was signed."


def _subjects(run: StoredRun) -> dict[str, str]:
    """The SHA-256 of each document, but for start markers, which the manifest binds."""
    return {
        key: hashlib.sha256((run.store.read(key) or b"").replace(b"\r\n", b"\n")).hexdigest()
        for key in sorted(run.keys)
        if key.endswith(".json")
        and documents.is_ours(key)
        and not (SIGNATURE_PATTERN.fullmatch(key) or START_PATTERN.fullmatch(key))
    }


def _files(run: StoredRun) -> list[str]:
    return sorted(filter(SIGNATURE_PATTERN.fullmatch, run.keys))


def _read(run: StoredRun, file: str) -> _Signed | None:
    """None if it is no statement about a run."""
    try:
        envelope = Envelope.from_dict(json.loads(run.store.read(file) or b""))
        statement = json.loads(envelope.payload)
        kinds = envelope.payload_type, statement["_type"], statement["predicateType"]
        subjects = {str(each["name"]): str(each["digest"]["sha256"]) for each in statement["subject"]}
    except (DamagedRun, EnvelopeError, *MALFORMED):
        return None
    return _Signed(envelope, subjects) if kinds == (PAYLOAD_TYPE, STATEMENT_TYPE, PREDICATE_TYPE) else None


def _is_by(envelope: Envelope, key: Key) -> bool:
    try:
        envelope.verify([key], 1)
    except EnvelopeError:
        return False
    return True
