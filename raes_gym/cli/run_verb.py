"""`raes-gym run`."""

import contextlib
import sys
from typing import Annotated, Any

import typer

from raes_gym.cli.options import AsJson, EnvKwargs, FaultReturn, InfoKeys, Keep, MaxSteps, parse_env_kwargs
from raes_gym.cli.terminal import say, say_result
from raes_gym.core.errors import IncompleteRun, InputError


def run(
    envs: Annotated[
        list[str],
        typer.Argument(
            metavar="ENV...",
            help="Gymnasium ids, scenario files, module:function, suite files, mujoco-v5 or arm.",
        ),
    ],
    policy: Annotated[
        str | None, typer.Option(help="random, expert, module:name, file.py:name, or an SB3 .zip.")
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
    policy_id: Annotated[
        str | None, typer.Option(help="Names this exact policy, so that a run can go on.")
    ] = None,
    vecnormalize: Annotated[
        str | None, typer.Option(metavar="FILE", help="An SB3 model's normaliser, or 'none'.")
    ] = None,
    stochastic: Annotated[bool, typer.Option("--stochastic", help="Sample an SB3 model's actions.")] = False,
    fault_return: FaultReturn = None,
    keep: Keep = "all",
    info_key: InfoKeys = None,
    shard_size: Annotated[int | None, typer.Option(help="Episodes that are published together.")] = None,
    resume: Annotated[
        bool,
        typer.Option("--resume", help="Vouch that a policy or env with no pinned identity is unchanged."),
    ] = False,
    retry_unknown: Annotated[
        bool, typer.Option("--retry-unknown", help="Play shards again that started and have no result.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Evaluate a policy. The same command again finishes a run that was cut short."""
    from raes_gym.api.evaluate import evaluate
    from raes_gym.api.run import open_run
    from raes_gym.cli.watching import watching
    from raes_gym.envs.references import env_named
    from raes_gym.evaluation.driver import what_remains

    try:
        # What a policy or env prints must not mix with the result.
        with contextlib.redirect_stdout(sys.stderr), watching() as watcher:
            finished = evaluate(
                [env_named(each) for each in envs],
                _policy(policy, vecnormalize, stochastic),
                episodes,
                seed,
                out,
                env_kwargs=parse_env_kwargs(env_kwarg),
                max_steps=max_steps,
                policy_id=policy_id,
                fault_return=fault_return,
                keep=keep,  # type: ignore[arg-type]
                info_keys=info_key or (),
                shard_size=shard_size,
                workers=workers,
                on=on,
                resume=resume,
                retry_unknown=retry_unknown,
                watcher=watcher,
            )
    except (IncompleteRun, KeyboardInterrupt) as error:
        if out is None or not (watcher.began or isinstance(error, IncompleteRun)):
            say(str(error) or "Stopped.", error=True)
            raise typer.Exit(1) from None
        finished = open_run(out)
        if finished.unsealed:
            say_result(finished.summary(), as_json)
            say(str(error) or what_remains(finished), error=True)
            raise typer.Exit(1) from None
    say_result(finished.summary(), as_json)
    if out is None:
        say("This run is not kept. Give --out DIR to keep one.", error=True)


def _policy(name: str | None, vecnormalize: str | None, stochastic: bool) -> Any:
    from raes_gym.evaluation.policies.sb3_policy import SB3Policy

    if vecnormalize is None and not stochastic:
        return name
    if name is None or not name.lower().endswith(".zip"):
        raise InputError("--vecnormalize and --stochastic go with an SB3 model. Give --policy MODEL.zip.")
    return SB3Policy(name, False if vecnormalize == "none" else vecnormalize, deterministic=not stochastic)
