"""`sign`: vouches for a run with a private key."""

from raes_gym.api.run import Run, as_run
from raes_gym.runs.reader import StoredRun
from raes_gym.runs.store import Location
from raes_gym.verification import signature
from raes_gym.verification.signature import Signature


def sign(run: Run | Location, key: Location, *, passphrase: str | None = None) -> Signature:
    """Add a signature to a sealed and intact run. `verify(signer=)` checks it with the public key.

    Args:
        key: The path of a private PEM key, as `openssl genpkey` makes it: Ed25519, ECDSA or RSA.
        passphrase: For a key that is encrypted.
    """
    return signature.sign(StoredRun(as_run(run).store), key, passphrase)
