"""The launcher that `on=` names."""

from raes_gym.core.errors import InputError
from raes_gym.evaluation.driver import Launcher
from raes_gym.hosting.local import on_this_machine
from raes_gym.hosting.ray import OnRay
from raes_gym.runs.store import LocalStore, Store


def launcher_named(on: str | Launcher, store: Store) -> Launcher:
    if on == "local":
        return on_this_machine
    if isinstance(on, str) and on.partition(":")[0] == "ray":
        return OnRay(on if on.startswith("ray://") else on.partition(":")[2] or None)
    if on == "modal":
        if isinstance(store, LocalStore):
            raise InputError(
                "Modal's workers cannot reach this machine's disk. Give --out s3://BUCKET/PREFIX."
            )
        from raes_gym.hosting.modal import OnModal

        return OnModal()
    if not callable(on):
        raise InputError(f"on={on!r} is not one of 'local', 'ray', 'ray:ADDRESS' and 'modal'.")
    return on
