"""The processes of one vector env, seen from the caller: they start, act and end together."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any

from raes_gym.core import termination
from raes_gym.core.endings import Ending, Outcome
from raes_gym.core.errors import EpisodeNotRunning, InputError, describe
from raes_gym.core.workers import Worker, WorkerLost, call_message
from raes_gym.envs.registrations import by_value, registrations
from raes_gym.envs.shares.ctrl_c import CtrlCHeldBack
from raes_gym.envs.shares.linked_share import LinkedShare
from raes_gym.envs.shares.share_slots import ShareSlots, VectorPlan
from raes_gym.envs.shares.shared_arrays import nameless_file
from raes_gym.runs import documents
from raes_gym.runs.documents import HEADER, Header, Share, writer_key
from raes_gym.runs.recovery import recover_writer
from raes_gym.runs.store import LocalStore

# A method of `LinkedShare` with its arguments, or None for a share that has nothing to do.
Order = tuple[Any, ...] | None

_SPIN_SECONDS = 0.002  # outlasts most differences between shares, and a small policy's forward pass
_PATIENCE_SECONDS = 60  # for a worker to seal its recording


class CannotSpread(InputError):
    """The env cannot be made in a worker as it is made here."""


class ShareProcesses:
    """`shares[0]` is played in this process, as `own`, and each of the others by a worker."""

    def __init__(self, plan: VectorPlan, shares: Sequence[range], threads: int, spins: bool) -> None:
        self._plan, self._shares = plan, shares
        self._workers: list[Worker] = []
        self._first_writer: int | None = None
        self._owner, self.closed = os.getpid(), False
        self._ctrl_c_held_back = CtrlCHeldBack()
        with nameless_file() as file, contextlib.ExitStack() as on_failure:
            on_failure.callback(self._end_workers, 0)
            start = functools.partial(self._start, file.fileno(), threads, _SPIN_SECONDS * spins)
            if not (is_function := callable(plan.source.origin)):
                start([])  # while this process builds its own share
            self.own = ShareSlots(plan, shares[0], threads)
            on_failure.callback(self.own.machine.simulator.close)
            if is_function:  # it may name an id that only this process has registered
                start([self.own.machine.task.env.name])
            self.link = LinkedShare(self.own, shares[0])
            self.link.join(file.fileno(), shares, 0)
            self._link_workers(file.fileno())
            on_failure.pop_all()

    def begin_recording(self) -> None:
        """The caller's writer comes first, as episode ids start with its number."""
        if self._plan.destination and self._first_writer is None:
            self._check_usable()
            self._first_writer = first = self.own.begin_recording(None)
            termination.close_at_termination(self)
            self.do([None, *[("ask", "begin_recording", first)] * len(self._workers)])

    def all_do(self, *order: Any) -> list[Any]:
        return self.do([order] * len(self._shares))

    def do(self, orders: Sequence[Order] | int) -> list[Any]:
        """Have each share carry out its order, or all of them a cue. Raises the first share's error."""
        self._check_usable()
        try:
            with self._ctrl_c_held_back:
                self._send(orders)
                results, errors = self.collect(orders)
        except BaseException:
            if any(worker.owed for worker in self._workers):  # nothing says where the exchange stands
                self.close()
            raise
        if errors:
            self._raise(errors)
        return results

    def close(self) -> None:
        """Seal every share and end the workers. The caller's simulator stays open."""
        if not self.closed and self._owner == os.getpid():
            self.closed = True
            try:
                self._seal()
            finally:
                termination.was_closed(self)

    def _start(self, descriptor: int, threads: int, spin: float, ids: list[str]) -> None:
        source = dataclasses.replace(self._plan.source, origin=by_value(self._plan.source.origin))
        plan = dataclasses.replace(self._plan, source=source)
        # The caller's share gives the same warnings, through its filters.
        quiet = {"PYTHONWARNINGS": "ignore"}
        for rows in self._shares[1:]:
            make = functools.partial(LinkedShare.in_worker, plan, rows, threads, registrations(ids))
            try:
                self._workers.append(Worker(make, variables=quiet, descriptors=[descriptor], spin=spin))
            except Exception as error:
                raise _cannot_spread(describe(error)) from error

    def _link_workers(self, descriptor: int) -> None:
        identity = self.link.identity()
        for number, worker in enumerate(self._workers, 1):
            try:
                worker.receive()
                if is_alike := worker.ask("identity") == identity:
                    worker.ask("join", descriptor, self._shares, number)
            except Exception as error:
                raise _cannot_spread(describe(error)) from error
            if not is_alike:
                raise _cannot_spread("there it has other arguments, wrappers or spaces, or another engine")

    def _check_usable(self) -> None:
        if self.closed:
            raise EpisodeNotRunning("This env has been closed. Make a new one.")
        if self._owner != os.getpid():
            raise InputError(
                "This env's workers belong to another process. Make it in the one that steps it."
            )

    def _send(self, orders: Sequence[Order] | int) -> None:
        if isinstance(orders, int):
            for worker in self._workers:
                worker.post(orders)
            return
        try:  # all are pickled before any is sent
            messages = [call_message(*order) if order else None for order in orders[1:]]
        except Exception as error:
            raise InputError(
                f"An argument cannot be sent to the env's workers: {describe(error)}. Give workers=1."
            ) from error
        for worker, message in zip(self._workers, messages, strict=True):
            if message:
                worker.post(message)

    def collect(self, orders: Sequence[Order] | int) -> tuple[list[Any], dict[int, BaseException]]:
        results: list[Any] = [None] * len(self._shares)
        errors: dict[int, BaseException] = {}
        try:
            if isinstance(orders, int):
                results[0] = self.link.on_cue(orders)
            elif orders[0]:
                results[0] = getattr(self.link, orders[0][0])(*orders[0][1:])
        except BaseException as error:
            errors[0] = error
        for number, worker in enumerate(self._workers, 1):
            try:
                results[number] = worker.receive() if worker.owed else None
            except Exception as error:
                if worker.owed and not isinstance(error, WorkerLost):
                    raise
                errors[number] = error
        return results, errors

    def _raise(self, errors: dict[int, BaseException]) -> None:
        for number, error in errors.items():
            if isinstance(error, WorkerLost) and number and self._workers[number - 1].owed:
                self.close()
                rows = self._shares[number]
                kept = (
                    " Its episodes ended as faults, and the run is sealed." if self._plan.destination else ""
                )
                raise WorkerLost(
                    f"The worker that played slots {rows[0]} to {rows[-1]} is gone: {error}.{kept} "
                    "Make a new env; with workers=1, a crash of the simulator shows in this process."
                ) from None
        raise errors[min(errors)]

    def _seal(self) -> None:
        asked = [worker for worker in self._workers if not worker.owed]
        for worker in self._workers:
            if worker.owed:
                worker.dismiss()
            else:
                worker.send("close")
        with contextlib.ExitStack() as rest:  # from the last to the first, whichever of them raise
            rest.callback(self._recover)
            rest.callback(self._end_workers, _PATIENCE_SECONDS)
            for worker in asked:
                rest.callback(_await_seal, worker)
            self.own.machine.close()

    def _end_workers(self, patience: float) -> None:
        for worker in self._workers:
            worker.hang_up()
        for worker in self._workers:
            worker.close(patience)

    def _recover(self) -> None:
        """Seal the writers of workers that died."""
        if not self._plan.destination or self._first_writer is None:
            return
        store, all_slots = self._plan.destination.store, self._plan.num_envs
        for worker, rows in zip(self._workers, self._shares[1:], strict=True):
            if worker.process.returncode:
                share = Share(first_slot=rows.start, all_slots=all_slots, writer=self._first_writer)
                outcome = Outcome(Ending.SIMULATOR_FAULT, detail=f"Its worker was lost: {worker.fate}.")
                for number in _writers_of(store, share):
                    recover_writer(store, number, outcome, force=True)


def _writers_of(store: LocalStore, share: Share) -> Iterator[int]:
    for path in store.root.glob(f"writers/*/{HEADER}"):
        number = int(path.parent.name)
        header = documents.load(store, writer_key(number, HEADER), Header)
        if header and header.share == share:
            yield number


def _await_seal(worker: Worker) -> None:
    with contextlib.suppress(WorkerLost):  # its writer is recovered
        worker.receive()


def _cannot_spread(reason: str) -> CannotSpread:
    return CannotSpread(
        f"The env cannot be made in a worker as it is here: {reason}. Give workers=1, or a function that "
        "makes the same env at every call, from values that can be pickled and modules that can be imported."
    )
