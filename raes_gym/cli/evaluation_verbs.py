"""The verbs that play an evaluation: `run` and `serve`."""

import contextlib
import ipaddress
import itertools
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

import typer

from raes_gym.cli.options import (
    AsJson,
    EnvKwargs,
    Imports,
    Variable,
    named_policy,
    parse_env_kwargs,
    parse_tags,
    parse_variables,
)
from raes_gym.cli.terminal import say, say_result
from raes_gym.core.errors import IncompleteRun

if TYPE_CHECKING:
    from raes_gym.results.summary import Summary

MaxSteps = Annotated[int | None, typer.Option(help="Truncate episodes after this many steps.")]
FaultReturn = Annotated[float | None, typer.Option(help="The return that a faulted episode earns.")]
KeepOption = Annotated[str, typer.Option(help="all, actions or digests.")]
InfoKeys = Annotated[
    list[str] | None, typer.Option("--info-key", help="An info value to record. May be repeated.")
]
Agent = Annotated[str | None, typer.Option(metavar="NAME", help="Which agent of a scenario plays.")]
Success = Annotated[str, typer.Option(help="Count success at the last step, or at any: last or any.")]
Deadline = Annotated[float | None, typer.Option(help="Seconds allowed for each decision.")]
EpisodeDeadline = Annotated[float | None, typer.Option(help="Seconds for all decisions of an episode.")]
Tag = Annotated[
    list[str] | None, typer.Option("--tag", metavar="K=V", help="A label for the run. May be repeated.")
]

# How long the server outlives the last episode, for a participant that lost the last reply and asks again.
_LINGER_SECONDS = 1.5


def run(
    context: typer.Context,
    envs: Annotated[
        list[str],
        typer.Argument(
            metavar="ENV...",
            help="Gymnasium ids, scenario files, module:function, suite files, mujoco-v5 or arm.",
        ),
    ],
    policy: Annotated[
        str | None,
        typer.Option(help="random, expert, module:name, file.py:name, an SB3 .zip or ws://HOST:PORT."),
    ] = None,
    episodes: Annotated[int | None, typer.Option(help="Of each task: 100, unless a suite file says.")] = None,
    seed: Annotated[int, typer.Option(help="Fixes the seeds of all episodes.")] = 0,
    out: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="A directory or s3://bucket/prefix. Without it, no run is kept."),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(help="Shards played at once. By default, long jobs use all cores.")
    ] = None,
    on: Annotated[str, typer.Option(help="local, ray, ray:ADDRESS or modal.")] = "local",
    max_steps: MaxSteps = None,
    env_kwarg: EnvKwargs = None,
    agent: Agent = None,
    variable: Variable = None,
    policy_id: Annotated[
        str | None, typer.Option(help="Names this exact policy, so that a run can go on.")
    ] = None,
    vecnormalize: Annotated[
        str | None, typer.Option(metavar="FILE", help="An SB3 model's normaliser, or 'none'.")
    ] = None,
    stochastic: Annotated[bool, typer.Option("--stochastic", help="Sample an SB3 model's actions.")] = False,
    frame_stack: Annotated[
        int | None, typer.Option(metavar="N", help="The n_stack of an SB3 model's VecFrameStack.")
    ] = None,
    fault_return: FaultReturn = None,
    success: Success = "last",
    deadline: Deadline = None,
    episode_deadline: EpisodeDeadline = None,
    tag: Tag = None,
    keep: KeepOption = "all",
    info_keys: InfoKeys = None,
    shard_size: Annotated[int | None, typer.Option(help="Episodes that are published together.")] = None,
    resume: Annotated[
        bool,
        typer.Option("--resume", help="Vouch that a policy or env with no pinned identity is unchanged."),
    ] = False,
    retry_unknown: Annotated[
        bool, typer.Option("--retry-unknown", help="Play shards again that started and have no result.")
    ] = False,
    imports: Imports = None,
    as_json: AsJson = False,
) -> None:
    """Evaluate a policy. The same command again finishes a run that was cut short."""
    from raes_gym.api.evaluate import evaluate
    from raes_gym.api.run import open_run
    from raes_gym.envs.references import env_named
    from raes_gym.evaluation.driver import STOPPED, what_remains

    try:
        # What a policy or env prints must not mix with the result.
        with contextlib.redirect_stdout(sys.stderr), _terminating_as_ctrl_c(signal.default_int_handler):
            named = [env_named(each) for each in envs]
            participant = named_policy(policy, vecnormalize, stochastic, frame_stack)
            finished = evaluate(named, participant, out=out, workers=workers, on=on, **_options(context))
    except SystemExit as error:
        say(
            f"The env or policy called sys.exit({error.code!r:.200}) before the run was complete.", error=True
        )
        raise typer.Exit(1) from None
    except (IncompleteRun, KeyboardInterrupt) as error:
        incomplete = isinstance(error, IncompleteRun)
        if out is None or not (incomplete or STOPPED in getattr(error, "__notes__", ())):
            say(error if incomplete else "Stopped.", error=True)
            raise typer.Exit(1) from None
        finished = open_run(out)
        if finished.unsealed:
            say_result(finished.summary(), as_json)
            say(error if incomplete else what_remains(finished), error=True)
            raise typer.Exit(1) from None
    say_result(summary := finished.summary(), as_json)
    if out is None:
        say("This run is not kept. Give --out DIR to keep one.", error=True)
    _fail_if_nothing_was_scored(summary)


def _fail_if_nothing_was_scored(summary: "Summary") -> None:
    if lost := [task.task for task in summary.tasks if task.faults and task.faults == task.episodes]:
        say(f"Every episode of {', '.join(lost)} faulted.", error=True)
        raise typer.Exit(1)


@contextlib.contextmanager
def _terminating_as_ctrl_c(handler: Callable[[int, Any], object]) -> Iterator[None]:
    """SIGTERM and SIGHUP get `handler`, unless they are ignored, as under `nohup`."""
    from raes_gym.core.termination import SIGNALS, ends_the_process

    is_main = threading.current_thread() is threading.main_thread()
    usual = {each: signal.signal(each, handler) for each in SIGNALS if is_main and ends_the_process(each)}
    try:
        yield
    finally:
        for each, earlier in usual.items():
            signal.signal(each, earlier)


def _interrupt_once() -> Callable[[int, Any], None]:
    """Schedulers send their one request several times, and a repeat must not cut the server's closing."""
    calls = itertools.count()

    def handler(*_: object) -> None:
        if next(calls) == 0:
            raise KeyboardInterrupt

    return handler


def _options(context: typer.Context) -> dict[str, Any]:
    """The options that `run` and `serve` hand to the library by name."""
    from raes_gym.evaluation.planning import options_among

    given = context.params
    parsed = {
        "env_kwargs": parse_env_kwargs(given["env_kwarg"]),
        "variables": parse_variables(given["variable"]),
        "info_keys": given["info_keys"] or (),
    }
    return options_among(given | parsed | {"tags": parse_tags(given["tag"])})


def serve(
    context: typer.Context,
    env: Annotated[str, typer.Argument(help="A Gymnasium id, a scenario file or module:function.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="A directory or s3://bucket/prefix.")],
    episodes: int = 100,
    seed: Annotated[int | None, typer.Option(help="By default a secret, which only the run holds.")] = None,
    host: str = "127.0.0.1",
    port: Annotated[int, typer.Option(help="0 picks a free one.")] = 0,
    token: Annotated[
        str | None, typer.Option(envvar="RAES_GYM_TOKEN", help="By default a new one, which is printed.")
    ] = None,
    max_absence: Annotated[
        float | None, typer.Option(help="Seconds between episodes after which the rest are forfeited.")
    ] = None,
    max_body_bytes: Annotated[int, typer.Option(help="The largest request body.")] = 2**20,
    max_steps: MaxSteps = None,
    env_kwarg: EnvKwargs = None,
    agent: Agent = None,
    variable: Variable = None,
    policy_id: Annotated[str | None, typer.Option(help="Names the participant in the run.")] = None,
    fault_return: FaultReturn = None,
    success: Success = "last",
    deadline: Deadline = None,
    episode_deadline: EpisodeDeadline = None,
    tag: Tag = None,
    keep: KeepOption = "all",
    info_keys: InfoKeys = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with a run, for the same participant.")
    ] = False,
    retry_unknown: Annotated[
        bool, typer.Option("--retry-unknown", help="Offer trials again that started and have no result.")
    ] = False,
    imports: Imports = None,
    as_json: AsJson = False,
) -> None:
    """Offer one evaluation over HTTP, to a participant outside this process. Ends when all is played."""
    from raes_gym.api.run import open_run
    from raes_gym.api.serve import serve
    from raes_gym.envs.references import env_named
    from raes_gym.evaluation.driver import what_remains

    with (
        _terminating_as_ctrl_c(_interrupt_once()),
        serve(
            env_named(env),
            out=out,
            host=host,
            port=port,
            token=token,
            max_body_bytes=max_body_bytes,
            max_absence=max_absence,
            **_options(context),
        ) as server,
    ):
        try:
            say(f"Serving {server.session.episodes} episode(s) at {server.url}", error=as_json)
            if token is None:
                say(f"Token: {server.token}", error=as_json)
            if not ipaddress.ip_address(urlsplit(server.url).hostname or "").is_loopback:
                say("This is plain HTTP. On a network that you do not trust, put TLS in front.", error=True)
            sys.stdout.flush()
            server.wait()
            time.sleep(_LINGER_SECONDS)
        except IncompleteRun:
            time.sleep(_LINGER_SECONDS)
        except KeyboardInterrupt:
            say("Stopped.", error=True)
    run = open_run(out)
    say_result(summary := run.summary(), as_json)
    if run.unsealed:
        say(what_remains(run), error=True)
        raise typer.Exit(1)
    _fail_if_nothing_was_scored(summary)
