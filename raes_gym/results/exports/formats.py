"""Hands an undamaged run to one of the exporters, and publishes what it wrote whole or not at all."""

from typing import Any, Literal, TypeAlias, get_args

from raes_gym.core.errors import InputError, NotStored, needs_extra
from raes_gym.core.progress import progress
from raes_gym.runs.reader import StoredRun
from raes_gym.runs.staging import local_target, staged_directory
from raes_gym.runs.store import Location
from raes_gym.verification.integrity import require_integrity

ExportFormat: TypeAlias = Literal["raes", "minari", "lerobot", "archetype"]
MinariView: TypeAlias = Literal["participant", "simulator"]
_OPTIONS = {
    "raes": ("env",),
    "minari": ("view", "env"),
    "lerobot": ("view", "env", "frames", "successes_only", "state"),
    "archetype": ("operation_id", "frames"),
}


def export(run: StoredRun, out: Location, format: ExportFormat, **options: Any) -> list[str]:
    """`options` that are None or False are left to the exporter. Returns remarks for the user."""
    if format not in _OPTIONS:
        raise InputError(f"{format!r} is no export format. Choose one of {', '.join(_OPTIONS)}.")
    given = {name: value for name, value in options.items() if value is not None and value is not False}
    if foreign := [name for name in given if name not in _OPTIONS[format]]:
        raise InputError(f"The {format} format has no option {foreign[0]}. Leave it out.")
    if "view" in given and given["view"] not in get_args(MinariView):
        raise InputError(f"The view {given['view']!r} is not one of {', '.join(get_args(MinariView))}.")
    target, remarks = local_target(out), []
    run = StoredRun(run.store)  # afresh, so that what is checked is what is read
    with staged_directory(target) as directory, progress("Exporting", len(run.episodes)) as advance:
        require_integrity(run)
        if not len(run.episodes):
            raise InputError(f"{run.store} has no episodes to export.")
        if any(part.header.keep == "digests" for part in run.parts):
            raise NotStored("The run has keep='digests', so it holds no values. Keep 'all' or 'actions'.")
        if format == "raes":
            from raes_gym.results.exports.raes_export import export_raes

            export_raes(run, directory, advance, **given)
        elif format == "archetype":
            from raes_gym.results.exports.archetype_export import export_archetype

            export_archetype(run, directory, advance, **given)
        elif format == "lerobot":
            with needs_extra("lerobot"):
                from raes_gym.results.exports.lerobot_export import export_lerobot

            remarks = export_lerobot(run, directory, target, advance, **given)
        else:
            with needs_extra("minari"):
                from raes_gym.results.exports.minari_export import export_minari

            remarks = export_minari(run, directory, target, advance, **given)
    return [*remarks, *(f"The run is incomplete: {reason}." for reason in run.unsealed[:1])]
