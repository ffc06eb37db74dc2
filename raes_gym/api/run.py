"""`Run` and `open_run`."""

from pathlib import Path
from typing import TYPE_CHECKING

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
        self, index: int, out: Location, env: "EnvName | None" = None, *, overwrite: bool = False
    ) -> Path:
        """Replay an episode into an .mp4, .webm or .gif. `env` is an id or function, as for `verify`."""
        from raes_gym.results.video import write_video

        return write_video(self, index, out, env, overwrite=overwrite)

    def export(
        self,
        out: Location,
        format: "ExportFormat",
        *,
        view: "MinariView | None" = None,
        env: "Env | EnvName | None" = None,
        operation_id: str | None = None,
        frames: int | None = None,
    ) -> list[str]:
        """Write the run into a new directory as "raes", "minari" or "archetype", and return remarks on it.

        Args:
            view: For Minari: "participant" (the default), or "simulator" for what a scenario withheld too.
            env: For RAES and Minari: as for `verify`, to restore what `keep="actions"` left out.
            operation_id: For Archetype: the id of the operation.
            frames: For Archetype: also render both cameras, this many pixels square.
        """
        from raes_gym.results.exports.formats import export

        return export(self, out, format, view=view, env=env, operation_id=operation_id, frames=frames)

    def verify(
        self, replay: bool = False, env: "Env | EnvName | None" = None, *, full: bool = False
    ) -> "Verification":
        """Check integrity and conformance and, if asked, replay. Damage is reported, never raised.

        Args:
            env: For replay, where the run cannot rebuild it: the env as the recorder had it, or a function
                that makes it.
            full: Check the behavior history and surfaces of every episode, and not of a sample.
        """
        from raes_gym.verification.claims import verify

        # Afresh, as the claims are about what is on the disk now.
        return verify(StoredRun(self.store), replay=replay, env=env, full=full)

    def restore(self, index: int, env: "Env | EnvName | None" = None) -> Episode:
        """Episode `index` with the observations that `keep="actions"` left out, recovered by replay."""
        from raes_gym.verification.replay import restore

        return restore(self.episodes.locate(index)[0], self.episodes[index], env)

    def __repr__(self) -> str:
        return f"<Run at {self.store}>"


def open_run(location: Location) -> Run:
    """Open a `record=` or `out=` directory. If never closed, it ends at its last whole episode."""
    return Run(open_store(location))


def as_run(run: Run | Location) -> Run:
    return run if isinstance(run, Run) else open_run(run)
