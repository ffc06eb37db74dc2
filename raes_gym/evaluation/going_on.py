"""Where a second call's request may differ from the stored one, and still be the same."""

from collections.abc import Sequence

from raes_gym.episodes.task import Task
from raes_gym.runs.documents import RUN_KEY, RunFile, load, refuse_other_content
from raes_gym.runs.request import Request
from raes_gym.runs.store import Store


def as_first_probed(store: Store, tasks: Sequence[Task]) -> tuple[Task, ...]:
    """A run goes on by what it noted, as a second probe of an unrepeatable env may find otherwise."""
    found = _stored_request(store)
    if not (found and found.rules and len(found.tasks) == len(tasks)):
        return tuple(tasks)
    noted = (planned.task for planned in found.tasks)
    return tuple(
        old if old.env.seeding and new.env.seeding and _unprobed(old) == _unprobed(new) else new
        for old, new in zip(noted, tasks, strict=True)
    )


def _unprobed(task: Task) -> str:
    recipe = task.env.model_copy(update={"seeding": None})
    return f"{task.model_copy(update={'env': recipe}).checksum} {task.env.vector_slots}"


def standing_request(store: Store, request: Request) -> Request:
    """The request in `store` if it is this one as format version 1 put it, and else `request`."""
    found = _stored_request(store)
    if found is None or found.rules or request.rules is None:
        return request
    if request.success == "any" or request.rules.episode_deadline:
        return request
    if request.rules.deadline and request.rules.place != "served":
        return request
    older = request.model_dump(exclude={"rules", "success"})
    for planned in older["tasks"]:
        recipe = planned["task"]["env"]
        if recipe["withheld"] or not recipe["registered"]:
            recipe["kwargs"] = None
        recipe["factory_kwargs"] = recipe["withheld"] = None
        seeding = recipe["seeding"]
        if seeding and (seeding["by"], seeding["bits"], seeding["global_generators"]) == ("reset", 63, []):
            recipe["seeding"] = None
    return found if Request.model_validate(older).digest == found.digest else request


def _stored_request(store: Store) -> Request | None:
    refuse_other_content(store)
    found = load(store, RUN_KEY, RunFile)
    return found.request if found else None
