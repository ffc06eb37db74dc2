"""`check`: tries each feature on a few short episodes of an env, through the functions that users call."""

import contextlib
import copy
import functools
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from raes_gym.api.evaluate import evaluate
from raes_gym.api.run import Run, open_run
from raes_gym.core.batches import Space, stack
from raes_gym.core.endings import FAULTS
from raes_gym.core.errors import RaesGymError, describe
from raes_gym.core.wording import one_line
from raes_gym.envs.make import make, make_vec
from raes_gym.envs.source import EnvName, EnvSource
from raes_gym.episodes.recipe import Seeding
from raes_gym.episodes.task import ACTIONS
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
        tried = _Trial(env, dict(env_kwargs or {}), Path(scratch))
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


class _Trial:
    """Each method tries one feature. All but the first two need `run`."""

    def __init__(self, env: EnvName, kwargs: dict[str, Any], scratch: Path) -> None:
        self._env, self._kwargs, self._scratch = env, kwargs, scratch
        self._source = EnvSource.of(env, kwargs)
        with contextlib.closing(self._source.made()) as made:
            self._is_vector = isinstance(made, VectorEnv)
        self._recorded: Run | None = None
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
        run = self._evaluated("random")
        if faulted := [each for each in run.episodes if each.ending in FAULTS]:
            return _raised(f"an episode ended as {faulted[0].ending}: {faulted[0].outcome.detail}")
        self.run = run
        return Finding("works", f"a random policy played {EPISODES} episodes of up to {STEPS} steps")

    def seeding(self) -> Finding:
        seeding = self.run.request.tasks[0].task.env.seeding or Seeding()
        verdict, detail = _SEEDING[seeding.by]
        details = [f"the env {detail}"]
        details += [f"its seeds have {seeding.bits} bits"] * (seeding.bits < 63)
        details += ["its np_random is a RandomState"] * seeding.legacy_generator
        details += [
            f"it gets its own stream of {name}'s global generator" for name in seeding.global_generators
        ]
        return Finding(verdict, "; ".join(details), None if verdict == "works" else _OBEY_THE_SEED)

    def replay(self) -> Finding:
        if self._is_vector:
            remedy = "For replay and videos, give a function that makes one env."
            return Finding("absent", "a vector env is not replayed", remedy)
        runs = {"an evaluation": self.run, "a recording": self._recorded}
        needs_env = False
        for name, run in runs.items():
            claim = run and run.verify(replay=True).replay
            if claim and claim.status is not Status.PASSED:
                needs_env, claim = True, run.verify(env=self._source.env).replay
            if claim and claim.status is not Status.PASSED:
                works = "an evaluation replays, but " if run is self._recorded else ""
                reason = " ".join([claim.reason, *claim.problems[:1]])
                remedy = f"{_OBEY_THE_SEED} If only the last bits vary, verify with --tolerance."
                return Finding("falls short", f"{works}{name} does not replay: {reason}", remedy)
        remedy = "A run cannot rebuild this env, so give verify --env." if needs_env else None
        return Finding("works", "bit for bit", remedy)

    def batching(self) -> Finding:
        if self._is_vector:
            return Finding("works", "the env batches its slots by itself")
        with contextlib.closing(make_vec(self._env, 2, **self._kwargs)) as envs:
            envs.reset(seed=0)
            engine = envs.engine
        if engine == "gymnasium":
            return Finding("works", "make_vec steps an ordinary env for each slot")
        together = self._evaluated(_RandomRows(self.run.request.tasks[0].task.codecs[ACTIONS].space))
        if [each.digest for each in together.episodes] != [each.digest for each in self.run.episodes]:
            return Finding(
                "falls short",
                f"on {engine}, an episode differs from the one that the env plays alone",
                "Compute each row from that row alone: give every sum, mean and norm an axis.",
            )
        return Finding("works", f"{engine} gives the episodes that the env plays alone")

    def success(self) -> Finding:
        if any(each.outcome.success is not None for each in self.run.episodes):
            return Finding("works", "its info reports success")
        remedy = "If the task has a goal, put 'success' or 'is_success' into the info of a step."
        return Finding("absent", f"no info of the first {STEPS} steps reports success", remedy)

    def video(self) -> Finding:
        origin = self._source.origin
        draw = functools.partial(self.run.video, 0, self._scratch / "episode.mp4")
        try:
            draw(
                self._env
                if self.run.request.tasks[0].task.env.withheld or not isinstance(origin, EnvSpec)
                else None
            )
        except RaesGymError as error:
            return Finding("absent", str(error).removeprefix("No video of episode 0. "))
        return Finding("works", "an episode was replayed into an .mp4")

    def _evaluated(self, policy: Any) -> Run:
        return evaluate(self._env, policy, EPISODES, env_kwargs=self._kwargs, max_steps=STEPS, workers=1)


class _RandomRows:
    """The random policy's actions, for all episodes at once."""

    batched, width = True, EPISODES

    def __init__(self, space: Space) -> None:
        self._space = space
        self._rows = [RandomPolicy(copy.deepcopy(space)) for _ in range(self.width)]

    def reset_rows(self, rows: Sequence[int], seeds: Sequence[int]) -> None:
        for row, seed in zip(rows, seeds, strict=True):
            self._rows[row].reset(seed)

    def __call__(self, observations: Any, action_masks: Any = None) -> Any:
        masks = [None] * self.width if action_masks is None else action_masks
        return stack(self._space, [row(None, mask) for row, mask in zip(self._rows, masks, strict=True)])
