"""`verify`: the claims about a run, reported apart."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

from raes_gym.core.errors import DamagedRun, RaesGymError, StorageError
from raes_gym.core.progress import progress
from raes_gym.core.space_json import MALFORMED
from raes_gym.core.wording import counted, listed, one_line
from raes_gym.envs.source import Env, EnvName
from raes_gym.runs.documents import SIGNATURE_PATTERN
from raes_gym.runs.reader import StoredRun
from raes_gym.runs.store import Location
from raes_gym.verification.claim import MOST_PROBLEMS, Claim, Status, claim_of
from raes_gym.verification.divergence import checked_tolerance
from raes_gym.verification.integrity import integrity_problems, recoveries, stray_files
from raes_gym.verification.replay_claim import ReplayCheck

# What this process lacks, such as memory or descriptors, says nothing about the run.
_OUR_LACK = (StorageError, MemoryError, OSError)


@dataclass(frozen=True)
class Verification:
    integrity: Claim
    conformance: Claim
    replay: Claim
    unsealed: tuple[str, ...]  # why the run is not complete, which is no damage
    digest: str | None  # None unless integrity passed
    policy: Claim | None = None  # None unless it was asked for
    signature: Claim | None = None  # None unless it was asked for, or the run is signed
    recoveries: tuple[str, ...] = ()  # of writers that `raes-gym seal` closed
    stray_files: tuple[str, ...] = ()  # which are no part of the run

    @property
    def claims(self) -> dict[str, Claim]:
        names = ("integrity", "conformance", "replay", "policy", "signature")
        return {name: claim for name in names if (claim := getattr(self, name))}

    @property
    def ok(self) -> bool:
        """The run is sealed, and every claim that was asked for passed."""
        asked = (claim for claim in self.claims.values() if claim.asked)
        return not self.unsealed and all(claim.status is Status.PASSED for claim in asked)

    def __bool__(self) -> bool:
        return self.ok

    def to_json(self) -> dict[str, Any]:
        return {"ok": self.ok, **asdict(self)}

    def __str__(self) -> str:
        lines = []
        for name, claim in self.claims.items():
            lines.append(f"{name:<12} {claim.status:<12} {claim.reason}")
            lines += [f"  {problem}" for problem in claim.problems]
        lines += [f"unsealed     {reason}" for reason in self.unsealed[:MOST_PROBLEMS]]
        lines += [f"recovered    {each}" for each in self.recoveries[:MOST_PROBLEMS]]
        if self.stray_files:
            lines.append(f"stray        no part of the run, and not checked: {listed(self.stray_files)}")
        return "\n".join(map(one_line, lines))

    __repr__ = __str__  # what a notebook shows


def verify(
    run: StoredRun,
    *,
    replay: bool = False,
    env: Env | EnvName | None = None,
    full: bool = False,
    tolerance: float | None = None,
    policy: Any = None,
    signer: Location | None = None,
) -> Verification:
    tolerance = None if tolerance is None else checked_tolerance(tolerance)
    replay = replay or env is not None or (tolerance is not None and policy is None)
    with progress("Checking integrity"):
        integrity = _checked(lambda: claim_of(integrity_problems(run), lambda: _integrity_reason(run)))
    unasked = Claim(Status.NOT_CHECKED, "not asked for; add --replay, or replay=True", asked=False)
    if integrity.status is not Status.PASSED:
        cause = "the run is damaged" if integrity.status is Status.FAILED else "the run could not be read"
        left = Claim(Status.NOT_CHECKED, cause)
        asked = [None if given is None else left for given in (policy, signer)]
        return Verification(integrity, left, left if replay else unasked, (), None, asked[0], asked[1])
    signature = _signature(run, signer)
    replayed = unasked
    with contextlib.ExitStack() as stack:
        check = stack.enter_context(ReplayCheck(run, env, tolerance or 0.0)) if replay else None
        with progress("Checking conformance", len(run.episodes)) as advance:
            conformance = _checked(lambda: _conformance(run, full, advance))
        if check:
            with progress("Replaying", len(run.episodes)) as advance:
                replayed = _checked(lambda: check.claim(advance))
    chosen = None if policy is None else _checked(lambda: _policy(run, policy, tolerance))
    notes = tuple(recoveries(run)), tuple(stray_files(run))
    return Verification(
        integrity, conformance, replayed, tuple(run.unsealed), run.digest, chosen, signature, *notes
    )


def _checked(claim: Callable[[], Claim]) -> Claim:
    try:
        return claim()
    except _OUR_LACK as error:
        lack = "This process ran out of memory." if isinstance(error, MemoryError) else str(error)
        return Claim(Status.NOT_CHECKED, lack)
    except DamagedRun as error:  # intact files can still hold nonsense
        return claim_of([str(error)], str)


def _integrity_reason(run: StoredRun) -> str:
    _ = run.digest  # read now, while a lack of memory can still be reported
    files = len(run.keys) - len(stray_files(run))
    sealed = "" if run.unsealed else f"; {counted(files, 'file')} as sealed"
    return f"digests hold for {counted(len(run.episodes), 'episode')}{sealed}"


def _conformance(run: StoredRun, full: bool, advance: Callable[[int], None]) -> Claim:
    try:
        from raes_gym.verification.conformance import Coverage, conformance_problems  # loads raes
    except ImportError as error:  # which is how a library says that it found no memory to load into
        return Claim(Status.NOT_CHECKED, f"raes cannot be loaded: {error}")

    coverage = Coverage()

    def problems() -> Iterator[str]:
        try:
            yield from conformance_problems(run, coverage, advance, full=full)
        except _OUR_LACK:
            raise
        except (RaesGymError, *MALFORMED) as error:  # intact files can still hold nonsense
            yield f"RAES records cannot be derived: {error}"

    def reason() -> str:
        sample = counted(coverage.histories, "episode")
        steps = counted(coverage.steps, "step")
        parts = [f"{counted(coverage.lifecycles, 'lifecycle')}; histories and surfaces of {sample}, {steps}"]
        if any(part.header.task.backend for part in run.parts):
            parts.append("these records are derived from the episodes, and are not the backend's own")
        for missing, count in coverage.backend_gaps.most_common(3):
            parts.append(f"in {count} of {sample}, the backend's records lack {missing}")
        return "; ".join(parts)

    return claim_of(problems(), reason)


def _policy(run: StoredRun, policy: Any, tolerance: float | None) -> Claim:
    from raes_gym.verification.policy import policy_claim

    return policy_claim(run, policy, tolerance)


def _signature(run: StoredRun, signer: Location | None) -> Claim | None:
    if signer is None and not any(map(SIGNATURE_PATTERN.fullmatch, run.keys)):
        return None
    from raes_gym.verification.signature import key_id, signature_problems, signers  # loads cryptography

    if signer is not None:
        problems = signature_problems(run, signer)
        return _checked(lambda: claim_of(problems, lambda: f"signed by the key {key_id(signer)}"))
    keys = signers(run)
    said = (
        f"said to be signed by {', '.join(keys[:3])}" if keys else "no signature covers the run as it stands"
    )
    return Claim(Status.NOT_CHECKED, f"{said}; add --signer PUBLIC.pem, or signer=", asked=False)
