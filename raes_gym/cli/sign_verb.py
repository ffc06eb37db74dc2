"""`raes-gym sign`."""

import sys
from typing import Annotated

import typer

from raes_gym.cli.options import AsJson
from raes_gym.cli.terminal import say, say_json
from raes_gym.core.errors import IncompleteRun


def sign(
    paths: Annotated[
        list[str], typer.Argument(metavar="DIR...", help="Runs: directories, or s3://bucket/prefix.")
    ],
    key: Annotated[
        str,
        typer.Option(
            metavar="PRIVATE.pem",
            help="A key from `openssl genpkey`. Any passphrase is asked for, or read from stdin.",
        ),
    ],
    as_json: AsJson = False,
) -> None:
    """Sign sealed runs, so that `verify --signer` can show whose they are."""
    from raes_gym.api.sign import sign
    from raes_gym.verification.keys import PassphraseNeeded

    passphrase, signatures = None, []
    for path in paths:
        try:
            try:
                signature = sign(path, key, passphrase=passphrase)
            except PassphraseNeeded:
                passphrase = _passphrase()
                signature = sign(path, key, passphrase=passphrase)
        except IncompleteRun as error:
            say(f"Error: {error}", error=True)
            raise typer.Exit(1) from None
        signatures.append(signature._asdict())
        if not as_json:
            say(f"Signed by key {signature.key_id}, in {signature.file} of {path}.")
    if as_json:
        say_json(signatures if len(paths) > 1 else signatures[0])


def _passphrase() -> str:
    if sys.stdin.isatty():
        return str(typer.prompt("Passphrase", hide_input=True, err=True))
    return sys.stdin.readline().rstrip("\r\n")
