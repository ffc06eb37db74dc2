"""`raes-gym scenario`."""

from pathlib import Path
from typing import Annotated

import typer

from raes_gym.cli.options import EnvKwargs, Overwrite, Variable, parse_env_kwargs, parse_variables
from raes_gym.cli.terminal import say
from raes_gym.core.errors import InputError


def scenario(
    env: Annotated[str, typer.Argument(help="A Gymnasium id, such as Hopper-v5.")],
    out: Annotated[
        Path | None,
        typer.Option(help="The file to write. By default it is named after ENV, or after --from."),
    ] = None,
    source: Annotated[
        Path | None,
        typer.Option("--from", metavar="FILE", help="Add to this scenario what it lacks for ENV."),
    ] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="The agent of --from to play.")] = None,
    variable: Variable = None,
    hide: Annotated[
        list[str] | None,
        typer.Option(metavar="I:J|KEY", help="Hide positions (2:5), a key (goal, arm/0:3) or the reward."),
    ] = None,
    show_info: Annotated[list[str] | None, typer.Option(metavar="KEY", help="Show this key of info.")] = None,
    show_budgets: Annotated[
        bool, typer.Option("--show-budgets", help="Add what is left of each budget to the observation.")
    ] = False,
    action_limit: Annotated[float | None, typer.Option(help="Greatest magnitude in a Box action.")] = None,
    max_steps: Annotated[int | None, typer.Option(help="Steps per episode.")] = None,
    max_seconds: Annotated[float | None, typer.Option(help="Simulated seconds per episode.")] = None,
    max_effort: Annotated[
        float | None, typer.Option(help="Sum of squared action values per episode.")
    ] = None,
    max_uses: Annotated[
        list[str] | None, typer.Option(metavar="ACTION=N", help="Uses of a Discrete action per episode.")
    ] = None,
    env_kwarg: EnvKwargs = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a RAES scenario for an env: what its participant may see, do and spend."""
    from raes_gym.api.write_scenario import write_scenario
    from raes_gym.envs.references import env_named
    from raes_gym.scenarios.authoring import identifier
    from raes_gym.scenarios.key_paths import ADDED

    stem = f"{source.name.partition('.')[0]}-{agent or 'bound'}" if source else env
    path = write_scenario(
        env_named(env),
        out or identifier([stem]).replace("_", "-") + ".sdl.yaml",
        source=source,
        agent=agent,
        variables=parse_variables(variable),
        env_kwargs=parse_env_kwargs(env_kwarg),
        hide=hide or (),
        show_info=show_info or (),
        show_budgets=show_budgets,
        action_limit=action_limit,
        max_steps=max_steps,
        max_seconds=max_seconds,
        max_effort=max_effort,
        max_uses=dict(map(_uses, max_uses or ())),
        overwrite=overwrite,
    )
    for line in path.read_text(encoding="utf-8").splitlines():
        if line.startswith(ADDED):
            say(line.removeprefix("# "))
    say(f"Wrote {path}")


def _uses(text: str) -> tuple[int, int]:
    action, _, most = text.partition("=")
    try:
        return int(action), int(most)
    except ValueError:
        raise InputError(f"--max-uses takes two whole numbers, as in 2=10, not {text!r}.") from None
