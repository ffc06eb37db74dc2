"""What a reader should know before trusting a run's numbers."""

from collections.abc import Iterator, Sequence

from raes_gym.core.endings import Ending
from raes_gym.core.wording import counted, listed
from raes_gym.results.table import Played
from raes_gym.runs.reader import StoredRun


def notes_on(run: StoredRun, tasks: Sequence[Played]) -> Iterator[str]:
    for played in tasks:
        wrappers = played.task.env.wrappers
        if names := ", ".join(layer.name for layer in wrappers if layer.alters_rewards):
            yield f"{played.label}: rewards were recorded after {names}, so returns are not the env's own."
        if names := ", ".join(layer.name for layer in wrappers if layer.keeps_state):
            yield f"{played.label}: {names} kept state across episodes, so each depends on those before it."
        if (cut := int((played.column("ending") == Ending.RESET.value).sum())) * 2 >= max(
            len(played.rows), 1
        ):
            yield (
                f"{played.label}: reset() cut {counted(cut, 'episode')} short, which the curve leaves out. "
                "If a time limit or another wrapper ends them, put it beneath the recorder."
            )
        if len({part.header.provenance.model_digest for part in played.parts}) > 1:
            yield f"{played.label}: episodes were played on different compiled MuJoCo models."
    for name, values in platforms_of(run).items():
        if len(values) > 1 and name != "engine":  # the tasks of a suite may each take their own
            yield f"The episodes differ in {name}: {' and '.join(values)}."
    if manifest := run.manifest:
        if retried := manifest.retried:
            shards = counted(len(retried), "shard")
            yield f"{shards} retried after an attempt without a result: {listed(retried)}."
        if manifest.vouched:
            yield "The run was resumed with a policy or env that was vouched for, and could not be checked."


def platforms_of(run: StoredRun) -> dict[str, list[str]]:
    """Every value that the engine, a fact of the platform or a version has in some part of the run."""
    found: dict[str, set[str]] = {}
    for part in run.parts:
        origin = part.header.provenance
        for name, value in {"engine": origin.engine, **origin.platform, **origin.versions}.items():
            found.setdefault(name, set()).add(value)
    return {name: sorted(values) for name, values in found.items()}
