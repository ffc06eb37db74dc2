"""A snapshot whose behavior history costs nothing until someone reads it.

Upstream's base runtime copies the whole history to append a step, so an episode takes quadratic time. That
one function is shown no history, and what it appends is chained on. Any other reader gets all of it. If
upstream should append elsewhere, steps get slower, and never wrong.
"""

import dataclasses
import marshal
import sys
from typing import Any, TypeAlias

from raes_backend_protocols.participant_runtime_base import BaseParticipantRuntime
from raes_contracts.runtime_state import RuntimeSnapshot

History: TypeAlias = dict[str, list[dict[str, Any]]]

_HISTORY = "participant_behavior_history"
_APPENDER = BaseParticipantRuntime.admit_action.__code__
_FIELDS = [field.name for field in dataclasses.fields(RuntimeSnapshot)]


class GrowingSnapshot(RuntimeSnapshot):  # type: ignore[misc]
    _known: History
    _appended: tuple[Any, Any] | None  # the links before it, and what the last link added to `_known`

    @classmethod
    def of(cls, snapshot: RuntimeSnapshot) -> "GrowingSnapshot":
        if isinstance(snapshot, cls):
            return snapshot
        growing = object.__new__(cls)
        growing.__dict__.update(vars(snapshot))
        growing.participant_behavior_history = growing.__dict__.pop(_HISTORY)
        return growing

    @property
    def participant_behavior_history(self) -> History:
        if sys._getframe(1).f_code is _APPENDER:
            return {}
        if self._appended is not None:
            parts, link = [], self._appended
            while link is not None:
                link, part = link
                parts.append(marshal.loads(part) if isinstance(part, bytes) else part)
            history: History = {}
            for part in (self._known, *reversed(parts)):
                for address, events in part.items():
                    history.setdefault(address, []).extend(events)
            self._known, self._appended = history, None
        return self._known

    @participant_behavior_history.setter
    def participant_behavior_history(self, history: History) -> None:
        self._known, self._appended = history, None

    def with_entries(self, entries: dict[str, Any], **updates: Any) -> RuntimeSnapshot:
        earlier = self._appended
        if sys._getframe(1).f_code is _APPENDER and updates.keys() == {_HISTORY}:
            changed: Any = object.__new__(GrowingSnapshot)
            changed.__dict__.update(vars(self), entries=entries)
            added = updates[_HISTORY]
            if earlier is not None and isinstance(earlier[1], dict):
                # As bytes, past steps take less memory, and none of the garbage collector's time.
                earlier = earlier[0], marshal.dumps(earlier[1])
        elif (
            _HISTORY in updates
            or self.participant_outcome_history
            or "participant_outcome_history" in updates
        ):
            return super().with_entries(entries, **updates)  # outcomes are checked against the history
        else:
            changed, added = GrowingSnapshot.of(self._with({}).with_entries(entries, **updates)), {}
        changed._known, changed._appended = self._known, (earlier, added)
        return changed

    def last_events(self, address: str, count: int) -> list[dict[str, Any]]:
        """The end of a participant's history, without the cost of the rest."""
        link = self._appended
        while link is not None and not link[1]:
            link = link[0]
        latest = link[1].get(address, []) if link and isinstance(link[1], dict) else []
        if len(latest) < count:
            latest = self.participant_behavior_history.get(address, [])
        return latest[-count:]

    def plain(self) -> RuntimeSnapshot:
        return self._with(self.participant_behavior_history)

    def __eq__(self, other: object) -> bool:
        return bool(self.plain() == (other.plain() if isinstance(other, GrowingSnapshot) else other))

    def __reduce__(self) -> tuple[Any, ...]:
        return GrowingSnapshot.of, (self.plain(),)  # a long chain is too deep to pickle

    def _with(self, history: History) -> RuntimeSnapshot:
        plain = object.__new__(RuntimeSnapshot)
        vars(plain).update({name: vars(self).get(name, history) for name in _FIELDS})
        return plain
