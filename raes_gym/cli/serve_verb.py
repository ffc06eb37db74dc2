"""`raes-gym serve`."""

import ipaddress
import sys
import time
from typing import Annotated
from urllib.parse import urlsplit

import typer

from raes_gym.cli.options import AsJson, EnvKwargs, FaultReturn, InfoKeys, Keep, MaxSteps, parse_env_kwargs
from raes_gym.cli.terminal import progress_bar, say, say_result
from raes_gym.core.errors import IncompleteRun

# How long the server outlives the last episode, for a participant that lost the last reply and asks again.
_LINGER_SECONDS = 1.5


def serve(
    env: Annotated[str, typer.Argument(help="A Gymnasium id, a scenario file or module:function.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="A directory or s3://bucket/prefix.")],
    episodes: int = 100,
    seed: Annotated[int | None, typer.Option(help="By default a secret, which only the run holds.")] = None,
    host: str = "127.0.0.1",
    port: Annotated[int, typer.Option(help="0 picks a free one.")] = 0,
    token: Annotated[
        str | None, typer.Option(envvar="RAES_GYM_TOKEN", help="By default a new one, which is printed.")
    ] = None,
    deadline: Annotated[float | None, typer.Option(help="Seconds allowed for each decision.")] = None,
    max_body_bytes: Annotated[int, typer.Option(help="The largest request body.")] = 2**20,
    max_steps: MaxSteps = None,
    env_kwarg: EnvKwargs = None,
    policy_id: Annotated[str | None, typer.Option(help="Names the participant in the run.")] = None,
    fault_return: FaultReturn = None,
    keep: Keep = "all",
    info_key: InfoKeys = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with a run, for the same participant.")
    ] = False,
    retry_unknown: Annotated[
        bool, typer.Option("--retry-unknown", help="Offer trials again that started and have no result.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Offer one evaluation over HTTP, to a participant outside this process. Ends when all is played."""
    from raes_gym.api.run import open_run
    from raes_gym.api.serve import serve
    from raes_gym.envs.references import env_named
    from raes_gym.evaluation.driver import what_remains

    with serve(
        env_named(env),
        episodes,
        out,
        seed=seed,
        host=host,
        port=port,
        token=token,
        deadline=deadline,
        max_body_bytes=max_body_bytes,
        env_kwargs=parse_env_kwargs(env_kwarg),
        max_steps=max_steps,
        policy_id=policy_id,
        fault_return=fault_return,
        keep=keep,  # type: ignore[arg-type]
        info_keys=info_key or (),
        resume=resume,
        retry_unknown=retry_unknown,
    ) as server:
        try:
            say(f"Serving {server.session.episodes} episode(s) at {server.url}", error=as_json)
            if token is None:
                say(f"Token: {server.token}", error=as_json)
            if not ipaddress.ip_address(urlsplit(server.url).hostname or "").is_loopback:
                say("This is plain HTTP. On a network that you do not trust, put TLS in front.", error=True)
            sys.stdout.flush()
            with progress_bar("Serving", server.session.episodes) as advance:
                server.wait(advance)
            time.sleep(_LINGER_SECONDS)
        except IncompleteRun:
            time.sleep(_LINGER_SECONDS)
        except KeyboardInterrupt:
            say("Stopped.", error=True)
    run = open_run(out)
    say_result(run.summary(), as_json)
    if run.unsealed:
        say(what_remains(run), error=True)
        raise typer.Exit(1)
