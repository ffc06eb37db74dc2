"""`raes-gym sign`."""

import sys
from typing import Annotated

import typer

from raes_gym.cli.options import AsJson, RunPath
from raes_gym.cli.terminal import say, say_json
from raes_gym.core.errors import IncompleteRun


def sign(
    path: RunPath,
    key: Annotated[
        str,
        typer.Option(
            metavar="PRIVATE.pem",
            help="A key from `openssl genpkey`. Any passphrase is asked for, or read from stdin.",
        ),
    ],
    as_json: AsJson = False,
) -> None:
    """Sign a sealed run, so that `verify --signer` can show whose it is."""
    from raes_gym.api.sign import sign
    from raes_gym.verification.keys import PassphraseNeeded

    try:
        try:
            signature = sign(path, key)
        except PassphraseNeeded:
            signature = sign(path, key, passphrase=_passphrase())
    except IncompleteRun as error:
        say(f"Error: {error}", error=True)
        raise typer.Exit(1) from None
    if as_json:
        say_json(signature._asdict())
    else:
        say(f"Signed by key {signature.key_id}, in {signature.file}.")


def _passphrase() -> str:
    if sys.stdin.isatty():
        return str(typer.prompt("Passphrase", hide_input=True, err=True))
    return sys.stdin.readline().rstrip("\r\n")
