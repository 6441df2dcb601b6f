"""The named faces of a gallery's storage, kept in step with the lookup that names people."""

from __future__ import annotations

from owca_plugin.face import Face, Skipped
from owca_plugin.gallery.lookup import Lookup
from owca_plugin.gallery.storage.base import Changes, Entry
from owca_plugin.run import Run


class People:
    """A storage changes face by face, and the lookup person by person. It has no lock."""

    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup
        self._entries: dict[str, dict[str, Entry]] = {}
        """By name, and then by id."""
        self._names: dict[str, str] = {}
        self._unusable: dict[str, Skipped] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    @property
    def face_count(self) -> int:
        return len(self._names)

    @property
    def skipped(self) -> list[Skipped]:
        return list(self._unusable.copy().values())

    def faces_of(self, name: str) -> list[Face]:
        """The unusable ones too."""
        return [entry.face for entry in self._entries.get(name, {}).values()]

    def update(self, changes: Changes, run: Run) -> None:
        """If the new faces can't be embedded, it raises before anything has changed."""
        faults = self._lookup.unusable([entry.face for entry in changes.named], run)
        gone = {id: self._names.pop(id) for id in changes.removed if id in self._names}
        touched = dict.fromkeys([*(str(entry.name) for entry in changes.named), *gone.values()])
        people = {name: dict(self._entries.get(name, {})) for name in touched}
        for id, name in gone.items():
            del people[name][id]
            self._unusable.pop(id, None)
        for entry in changes.named:
            id, name = entry.id, str(entry.name)
            people[name][id], self._names[id] = entry, name
            if entry.face in faults:
                self._unusable[id] = Skipped(entry.key, faults[entry.face])
        self._entries |= people
        for name in (name for name in people if not people[name]):
            del self._entries[name]
        self._lookup.enrol(
            {
                name: [entry.face for id, entry in own.items() if id not in self._unusable]
                for name, own in people.items()
            }
        )
