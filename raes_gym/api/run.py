"""`Run` and `open_run`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raes_gym.core.wording import one_line
from raes_gym.episodes.episode import Episode
from raes_gym.runs.reader import StoredRun
from raes_gym.runs.store import Location, open_store

if TYPE_CHECKING:
    import pyarrow as pa

    from raes_gym.envs.source import Env, EnvName
    from raes_gym.results.comparison import Comparison
    from raes_gym.results.exports.formats import ExportFormat, MinariView
    from raes_gym.results.scores import Ranges
    from raes_gym.results.summary import Summary
    from raes_gym.verification.claims import Verification


class Run(StoredRun):
    """A recording or an evaluation, as it stood when it was opened."""

    def table(self) -> "pa.Table":
        """An Arrow table whose row k is `episodes[k]`. For a data frame, add `.to_pandas()`."""
        from raes_gym.results.table import episode_table

        return episode_table(self)

    def summary(self, normalise: "Ranges | None" = None) -> "Summary":
        """An evaluation's scores with their intervals, or a recording's curve. Print it, or read its fields.

        Args:
            normalise: For a suite's aggregate, the returns of each task that count as 0 and as 1.
        """
        from raes_gym.results.summary import summarise

        return summarise(self, normalise)

    def compare(self, other: "Run | Location", normalise: "Ranges | None" = None) -> "Comparison":
        """What `other` gains over this run, or where they first differ. Their tasks and bounds must agree."""
        from raes_gym.results.comparison import compare

        return compare(self, as_run(other), normalise)

    def video(
        self,
        index: int,
        out: Location,
        env: "EnvName | None" = None,
        *,
        overwrite: bool = False,
        tolerance: float | None = None,
    ) -> Path:
        """Replay an episode into an .mp4, .webm or .gif.

        Args:
            env: An id or a function, as for `verify`.
            tolerance: As for `verify`. By default 1e-6, as drawing itself moves some envs a little.
        """
        from raes_gym.results.video import write_video

        return write_video(self, index, out, env, overwrite=overwrite, tolerance=tolerance)

    def export(
        self,
        out: Location,
        format: "ExportFormat",
        *,
        view: "MinariView | None" = None,
        env: "Env | EnvName | None" = None,
        operation_id: str | None = None,
        frames: int | None = None,
        successes_only: bool | None = None,
        state: Sequence[str] | None = None,
    ) -> list[str]:
        """Write the run into a new directory as "raes", "minari", "lerobot" or "archetype". Returns remarks.

        Args:
            view: For Minari and LeRobot: "participant" (the default), or "simulator" for what a scenario
                withheld too.
            env: As for `verify`, to restore what `keep="actions"` left out. Not for Archetype.
            operation_id: For Archetype: the id of the operation.
            frames: For Archetype and LeRobot: render the cameras by replay, this many pixels square.
            successes_only: For LeRobot: leave out episodes that did not succeed.
            state: For LeRobot: the keys of the observation that make up `observation.state`; all by default.
        """
        from raes_gym.results.exports.formats import export

        options = {"view": view, "env": env, "operation_id": operation_id, "frames": frames}
        return export(self, out, format, **options, successes_only=successes_only, state=state)

    def verify(
        self,
        replay: bool = False,
        env: "Env | EnvName | None" = None,
        full: bool = False,
        tolerance: float | None = None,
        policy: Any = None,
        signer: Location | None = None,
    ) -> "Verification":
        """Check integrity and conformance, and the other claims if asked. Damage is reported, never raised.

        Args:
            env: For replay, where the run cannot rebuild it: the env as the recorder had it, a function
                that makes it, or `module:Id`, which keeps the run's arguments and wrappers.
            full: Check the behavior history and surfaces of every episode, and not of a sample.
            tolerance: For replay and the policy: numbers that are at most this far apart count as equal.
            policy: Check that it chooses the stored actions. It is given as for `evaluate`.
            signer: A public key's PEM file. Check that its owner signed the run as it stands.
        """
        from raes_gym.verification.claims import verify

        run = StoredRun(self.store)  # afresh, as the claims are about what is on the disk now
        return verify(
            run, replay=replay, env=env, full=full, tolerance=tolerance, policy=policy, signer=signer
        )

    def restore(self, index: int, env: "Env | EnvName | None" = None) -> Episode:
        """Episode `index` with the observations that `keep="actions"` left out, recovered by replay."""
        from raes_gym.verification.replay import restore

        return restore(self.episodes.locate(index)[0], self.episodes[index], env)

    def __repr__(self) -> str:
        return one_line(f"<Run at {self.store}>")

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def open_run(location: Location) -> Run:
    """Open a `record=` or `out=` directory. If never closed, it ends at its last whole episode."""
    return Run(open_store(location))


def as_run(run: Run | Location) -> Run:
    return run if isinstance(run, Run) else open_run(run)
