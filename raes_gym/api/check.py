"""`check`: tries each feature on a few short episodes of an env, through the functions that users call."""

import contextlib
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from raes_gym.api.evaluate import evaluate
from raes_gym.api.run import Run, open_run
from raes_gym.core.endings import FAULTS
from raes_gym.core.errors import RaesGymError, describe
from raes_gym.core.wording import one_line
from raes_gym.envs.make import make, make_vec
from raes_gym.envs.mujoco.catalog import batched_task
from raes_gym.envs.source import EnvName, EnvSource
from raes_gym.episodes.recipe import Seeding
from raes_gym.evaluation.env_description import explained_making
from raes_gym.evaluation.policies.random_policy import RandomPolicy
from raes_gym.verification.claim import Status
from raes_gym.wrappers.vector_wrapper import RaesVectorWrapper

EPISODES, STEPS = 3, 10

# "absent" is something that an env need not have.
Verdict = Literal["works", "absent", "falls short", "not checked"]
_OBEY_THE_SEED = "Call super().reset(seed=seed), and draw only from self.np_random."
_SEEDING: dict[str, tuple[Verdict, str]] = {
    "reset": ("works", "obeys reset(seed=)"),
    "generators": ("works", "has generators that reset(seed=) leaves alone, so each trial seeds them"),
    "vector": ("works", "is a vector env, and is seeded once for each round of episodes"),
    "order": ("falls short", "ignores seeds, so one instance plays all trials in order, on one worker"),
    "nothing": ("falls short", "starts otherwise with the same seed, so no evaluation can be repeated"),
}


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    detail: str
    remedy: str | None = None


@dataclass(frozen=True)
class EnvCheck:
    findings: dict[str, Finding]

    @property
    def ok(self) -> bool:
        return all(each.verdict != "falls short" for each in self.findings.values())

    def to_json(self) -> dict[str, Any]:
        return {"ok": self.ok, **{name: asdict(each) for name, each in self.findings.items()}}

    def __str__(self) -> str:
        lines = []
        for name, each in self.findings.items():
            lines.append(f"{name:<11} {each.verdict:<12} {each.detail}")
            lines += [f"{'':<24} {each.remedy}"] if each.remedy else []
        return "\n".join(map(one_line, lines))


def check(env: EnvName, env_kwargs: Mapping[str, Any] | None = None, *, video: bool = True) -> EnvCheck:
    """Raises only if the env cannot be made. Nothing is kept."""
    with tempfile.TemporaryDirectory() as scratch:
        tried = _Features(env, dict(env_kwargs or {}), Path(scratch))
        findings = {"recording": _guarded(tried.recording), "evaluation": _guarded(tried.evaluation)}
        for name in ("seeding", "replay", "batching", "success", *(["video"] if video else [])):
            unreached = Finding("not checked", "it needs an evaluation that works")
            findings[name] = _guarded(getattr(tried, name)) if tried.run else unreached
    return EnvCheck(findings)


def _guarded(attempt: Callable[[], Finding]) -> Finding:
    try:
        return attempt()
    except RaesGymError as error:  # these name their remedy
        return Finding("falls short", str(error))
    except Exception as error:
        return _raised(describe(error))


def _raised(what: str | None) -> Finding:
    return Finding("falls short", f"{what}", "gymnasium.utils.env_checker.check_env(env) may show the cause.")


class _Features:
    """Each method tries one feature. All but the first two need `run`."""

    def __init__(self, env: EnvName, kwargs: dict[str, Any], scratch: Path) -> None:
        self._env, self._kwargs, self._scratch = env, kwargs, scratch
        self._source = EnvSource.of(env, kwargs)
        with explained_making(), contextlib.closing(self._source.made()) as made:
            self._is_vector = isinstance(made, VectorEnv)
        self._recorded: Run | None = None
        self._maker = lambda **overrides: replace(
            self._source, kwargs={**self._source.kwargs, **overrides}
        ).env()
        self._needs_env = False
        self.run: Any = None

    def recording(self) -> Finding:
        out = self._scratch / "recording"
        made: Any = self._source.made() if self._is_vector else None
        env: Any = RaesVectorWrapper(made, out) if made else make(self._env, out, **self._kwargs)
        with contextlib.closing(env):
            policy = RandomPolicy(env.action_space)
            policy.reset(0)
            for seed in (0, None):
                env.reset(seed=seed)
                for _ in range(STEPS):
                    has_masks = not made and env.env.has_wrapper_attr("action_masks")
                    flags = env.step(policy(None, env.action_masks() if has_masks else None))[2:4]
                    if any(bool(each.any() if made else each) for each in flags):
                        break
        self._recorded = open_run(out)
        return Finding("works", f"{len(self._recorded.episodes)} episodes were stored and read back")

    def evaluation(self) -> Finding:
        run = evaluate(self._env, "random", EPISODES, env_kwargs=self._kwargs, max_steps=STEPS, workers=1)
        if faulted := [each for each in run.episodes if each.ending in FAULTS]:
            return _raised(f"an episode ended as {faulted[0].ending}: {faulted[0].outcome.detail}")
        self.run = run
        return Finding("works", f"a random policy played {EPISODES} episodes of up to {STEPS} steps")

    def seeding(self) -> Finding:
        seeding = self.run.request.tasks[0].task.env.seeding or Seeding()
        verdict, detail = _SEEDING[seeding.by]
        details = [f"the env {detail}"]
        if seeding.bits < 63:
            details.append(f"its seeds have {seeding.bits} bits")
        if seeding.legacy_generator:
            details.append("its np_random is a RandomState")
        details += [
            f"it gets its own stream of {name}'s global generator" for name in seeding.global_generators
        ]
        return Finding(verdict, "; ".join(details), None if verdict == "works" else _OBEY_THE_SEED)

    def replay(self) -> Finding:
        if self._is_vector:
            return Finding("absent", "not tried on a vector env", "Check a function that makes one env.")
        runs = {"an evaluation": self.run, "a recording": self._recorded}
        for name, run in runs.items():
            claim = run and run.verify(replay=True).replay
            if claim and claim.status is not Status.PASSED:
                self._needs_env, claim = True, run.verify(env=self._maker).replay
            if claim and claim.status is not Status.PASSED:
                works = "an evaluation replays, but " if run is self._recorded else ""
                reason = " ".join([claim.reason, *claim.problems[:1]])
                remedy = f"{_OBEY_THE_SEED} If only the last bits vary, verify with --tolerance."
                return Finding("falls short", f"{works}{name} does not replay: {reason}", remedy)
        advice = "A run cannot rebuild this env, so give verify --env." if self._needs_env else None
        return Finding("works", "bit for bit", advice)

    def batching(self) -> Finding:
        if self._is_vector:
            return Finding("works", "the env batches its slots by itself")
        with contextlib.closing(make_vec(self._env, 2, **self._kwargs)) as envs:
            envs.reset(seed=0)
            engine = envs.engine
        if engine != "gymnasium":
            return Finding("works", f"make_vec runs it on {engine}")
        if difference := self._difference_when_batched():
            return Finding(
                "falls short",
                f"make_vec steps it one env at a time, as on the batched engine {difference}",
                "Compute each row from that row alone: give every sum, mean and norm an axis.",
            )
        return Finding("works", "make_vec steps an ordinary env for each slot")

    def _difference_when_batched(self) -> str | None:
        origin = self._source.origin
        if not isinstance(origin, EnvSpec):
            return None
        spec = replace(origin, kwargs={**origin.kwargs, **self._source.kwargs})
        robot = batched_task(spec)
        if robot is None or robot.__module__.startswith("raes_gym.") or spec.kwargs.keys() - robot.keywords():
            return None
        from raes_gym.envs.mujoco.parity import difference

        return difference(robot, spec, robot(**spec.kwargs).model)

    def success(self) -> Finding:
        if any(each.outcome.success is not None for each in self.run.episodes):
            return Finding("works", "its info reports success")
        remedy = "If the task has a goal, put 'success' or 'is_success' into the info of a step."
        return Finding("absent", f"no info of the first {STEPS} steps reports success", remedy)

    def video(self) -> Finding:
        can_rebuild = isinstance(self._source.origin, EnvSpec) and not self._needs_env
        try:
            self.run.video(0, self._scratch / "episode.mp4", None if can_rebuild else self._maker)
        except RaesGymError as error:
            reason = str(error).removeprefix("No video of episode 0. ")
            remedy = "List 'rgb_array' in its metadata['render_modes'], and return a frame from render()."
            return Finding("absent", reason, remedy if "render mode" in reason else None)
        return Finding("works", "an episode was replayed into an .mp4")
