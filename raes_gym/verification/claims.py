"""`verify`: three claims about a run, reported apart."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

from raes_gym.core.errors import Diverged, NotReplayable, RaesGymError
from raes_gym.core.progress import progress
from raes_gym.core.space_json import MALFORMED
from raes_gym.core.wording import counted, one_line
from raes_gym.envs.source import Env, EnvName
from raes_gym.runs.provenance import Provenance
from raes_gym.runs.reader import StoredRun
from raes_gym.verification.claim import MOST_PROBLEMS, Claim, Status, claim_of
from raes_gym.verification.integrity import integrity_problems
from raes_gym.verification.replay import Replayer

__all__ = ["Claim", "Status", "Verification", "verify"]


@dataclass(frozen=True)
class Verification:
    integrity: Claim
    conformance: Claim
    replay: Claim
    unsealed: tuple[str, ...]  # why the run is not complete, which is no damage
    digest: str | None  # None if integrity failed

    @property
    def claims(self) -> dict[str, Claim]:
        return {"integrity": self.integrity, "conformance": self.conformance, "replay": self.replay}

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
        return "\n".join(map(one_line, lines))

    __repr__ = __str__  # what a notebook shows


def verify(
    run: StoredRun, *, replay: bool = False, env: Env | EnvName | None = None, full: bool = False
) -> Verification:
    replay = replay or env is not None
    with progress("Checking integrity"):
        integrity = claim_of(integrity_problems(run), lambda: _integrity_reason(run))
    unasked = Claim(Status.NOT_CHECKED, "not asked for; add --replay, or replay=True", asked=False)
    if integrity.status is Status.FAILED:
        damaged = Claim(Status.NOT_CHECKED, "the run is damaged")
        return Verification(integrity, damaged, damaged if replay else unasked, (), None)
    replayed = unasked
    if replay:
        with progress("Replaying", len(run.episodes)) as advance:
            replayed = _replay(run, env, advance)
    with progress("Checking conformance"):
        conformance = _conformance(run, full)
    return Verification(integrity, conformance, replayed, tuple(run.unsealed), run.digest)


def _integrity_reason(run: StoredRun) -> str:
    sealed = "" if run.unsealed else f"; {counted(len(run.keys), 'file')} as sealed"
    return f"digests hold for {counted(len(run.episodes), 'episode')}{sealed}"


def _conformance(run: StoredRun, full: bool) -> Claim:
    from raes_gym.verification.conformance import Coverage, conformance_problems  # loads raes

    coverage = Coverage()

    def problems() -> Iterator[str]:
        try:
            yield from conformance_problems(run, coverage, full=full)
        except (RaesGymError, *MALFORMED) as error:  # intact files can still hold nonsense
            yield f"RAES records cannot be derived: {error}"

    return claim_of(
        problems(),
        lambda: (
            f"{counted(coverage.lifecycles, 'lifecycle')}; histories and surfaces of "
            f"{counted(coverage.histories, 'episode')}, {counted(coverage.steps, 'step')}"
        ),
    )


def _replay(run: StoredRun, env: Env | EnvName | None, advance: Callable[[int], None]) -> Claim:
    done = Counter[str]()
    skipped = Counter[str]()

    def problems() -> Iterator[str]:
        for part in run.parts:
            try:
                replayer = Replayer(part, env)
            except NotReplayable as error:
                skipped[str(error)] += part.episode_count
                continue
            with replayer:
                for entry in part.entries():
                    try:
                        replayer.check(part.episode(entry))
                        done.update(episode=1, step=entry.steps)
                    except NotReplayable as error:
                        skipped[str(error)] += 1
                    except Diverged as error:
                        yield str(error)
                    advance(1)

    claim = claim_of(
        problems(),
        lambda: f"{counted(done['episode'], 'episode')}, {counted(done['step'], 'step')}, bit for bit",
    )
    if claim.status is Status.PASSED and skipped.total():
        count = f"{skipped.total():,} of {counted(len(run.episodes), 'episode')}"
        claim = Claim(Status.NOT_CHECKED, f"{count} cannot be replayed. {' '.join(skipped)}")
    here = Provenance.here()
    differences = {each for part in run.parts for each in part.header.provenance.differences(here)}
    if differences:
        note = "; replay is exact only on a matching platform, and the run's and this one differ in "
        claim = replace(claim, reason=claim.reason + note + ", ".join(sorted(differences)))
    return claim
