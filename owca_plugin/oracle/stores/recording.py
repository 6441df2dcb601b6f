"""A recording: a run's answers as sorted JSON lines, to replay without key, model or network.

Each answer is appended as it arrives, so that a crash loses none and other runs see it at once.
The file is sorted when a run ends.
"""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import TypeAlias

from owca_plugin.errors import MissingAnswer, StoreError
from owca_plugin.face import digest
from owca_plugin.files import mode_of_plain_file, real_path, write_atomically
from owca_plugin.forks import Lock, PerProcess
from owca_plugin.locks import file_lock
from owca_plugin.oracle.stores import legacy
from owca_plugin.oracle.stores.answer_store import Answer, AnswerStore, NoStore

FORMAT = 1
_FINGERPRINT = "#fingerprint"
_BYTES_COMPARED = 4096
_HOW_TO_RECORD = "with the record setting (--record, or pytest --owca-record)"

Page: TypeAlias = dict[str, Answer]


class _Contents:
    """What a recording says: a header line, then a `[label, key, answer]` line for each answer."""

    def __init__(self, path: Path) -> None:
        self.pages: defaultdict[str, Page] = defaultdict(dict)
        self.has_header = False
        self._path = path

    def take(self, data: bytes) -> int:
        """Read more of the file, and return how many of these bytes were whole lines."""
        *lines, rest = data.split(b"\n")
        for line in filter(bytes.strip, lines):
            self._take_line(line)
        try:
            if rest.strip():
                self._take_line(rest)
        except StoreError:
            if not self.has_header:  # else it is being written, or a crash cut it short
                raise
        return len(data) - len(rest)

    def note(self, label: str, key: str, answer: Answer) -> None:
        """A new fingerprint, as from other weights, drops the label's earlier answers."""
        if key == _FINGERPRINT and self.pages[label].get(key, answer) != answer:
            self.pages[label] = {}
        self.pages[label][key] = answer

    def sorted(self) -> bytes:
        answers = (
            _line(label, key, answer)
            for label in sorted(self.pages)
            for key, answer in sorted(self.pages[label].items())
        )
        return b'{"owca_recording": %d}\n' % FORMAT + b"".join(answers)

    def _take_line(self, line: bytes) -> None:
        try:
            entry = json.loads(line)
            if isinstance(entry, list) and self.has_header:
                return self.note(*entry)
            version = entry["owca_recording"]
        except (ValueError, TypeError, KeyError, RecursionError):
            raise _not_a_recording(self._path) from None
        if version != FORMAT:
            raise StoreError(
                f"the recording {self._path} has format {version}, from a newer owca than this "
                f"one (format {FORMAT}): upgrade owca"
            )
        self.has_header = True


class _Log:
    """One process's view of a recording that others append to, and replace when they sort it.

    It never keeps the file open, since Windows refuses to replace an open file.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self.forget()

    def forget(self) -> None:
        self.contents = _Contents(self._path)
        self.is_appendable = False
        """Whether the file has its header, and ends with a whole line."""
        self._position, self._last_read = 0, b""
        self._stamp: tuple[int, int, int] | None = None

    @property
    def is_behind(self) -> bool:
        return self._stamp != _stamp_of(self._path)

    def catch_up(self) -> None:
        """Read what was appended, or everything if the file was replaced."""
        if (stamp := _stamp_of(self._path)) == self._stamp:
            return
        if stamp is None:
            return self.forget()
        mode_of_plain_file(self._path)
        with self._path.open("rb") as file:
            # A new file may get the number of the one that it replaces, so its text has to tell.
            file.seek(self._position - len(self._last_read))
            is_same = self._stamp and self._stamp[0] == stamp[0]
            if not is_same or file.read(len(self._last_read)) != self._last_read:
                self.forget()
                file.seek(0)
            data = file.read()
        taken = self.contents.take(data)
        self._position, self._stamp = self._position + taken, stamp
        self._last_read = (self._last_read + data[:taken])[-_BYTES_COMPARED:]
        self.is_appendable = self.contents.has_header and taken == len(data)


class Recording:
    """A file of answers. Open it with `read` to replay it, or with `start` to add to it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.pages: defaultdict[str, Page] = defaultdict(dict)
        """By label: all the answers of a replay, or those that this run has recorded."""
        self._log, self._lock = PerProcess(partial(_Log, path)), Lock()
        real = real_path(path)
        self._lock_file = real.parent / f".owca-{digest(os.fsencode(real.name))[:16]}.lock"

    @classmethod
    def read(cls, path: Path) -> Recording:
        recording, contents = cls(path), _Contents(path)
        try:
            contents.take(path.read_bytes())
        except OSError as error:
            raise StoreError(
                f"can't read the recording {path} ({error.strerror}): make it {_HOW_TO_RECORD}"
            ) from None
        if not contents.has_header:
            raise _not_a_recording(path)
        recording.pages = contents.pages
        return recording

    @classmethod
    def start(cls, path: Path) -> Recording:
        """Begin to record, and fail now rather than after the calls if `path` won't do."""
        recording = cls(path)
        recording._append(b"")
        return recording

    def find(self, label: str, fingerprint: str, key: str) -> Answer | None:
        """An answer that any run has recorded with this fingerprint."""
        with self._looking() as log:
            page = log.contents.pages[label]
            return page.get(key) if page.get(_FINGERPRINT) == fingerprint else None

    def add(self, label: str, fingerprint: str, key: str, answer: Answer) -> None:
        page = self.pages[label]
        page[_FINGERPRINT] = fingerprint
        if page.get(key) != answer and self.find(label, fingerprint, key) != answer:
            # Each answer follows its fingerprint, whatever another run appends in between.
            self._append(_line(label, _FINGERPRINT, fingerprint) + _line(label, key, answer))
        page[key] = answer

    def save(self) -> None:
        """Sort the file, with this run's answers and everybody else's."""
        with self._writing() as log:
            log.forget()
            log.catch_up()
            for label, page in list(self.pages.items()):
                for key, answer in list(page.items()):
                    log.contents.note(label, key, answer)
            data = log.contents.sorted()
            if not log.is_appendable or data != self.path.read_bytes():
                write_atomically(self.path, data)

    def lock(self, label: str, keys: tuple[str, ...]) -> AbstractContextManager[object]:
        return file_lock(self._lock_file, [f"{label}/{key}" for key in keys])

    def missing(self, what: str) -> MissingAnswer:
        return MissingAnswer(
            f"the recording {self.path} lacks {what}: record it again {_HOW_TO_RECORD}"
            + legacy.advice_on(self.pages)
        )

    def _append(self, lines: bytes) -> None:
        with self._writing() as log:
            if not log.is_appendable:
                write_atomically(self.path, log.contents.sorted())
            with self.path.open("ab") as file:
                file.write(lines)

    @contextmanager
    def _writing(self) -> Iterator[_Log]:
        with self._explaining_faults():
            self._lock_file.parent.mkdir(parents=True, exist_ok=True)
        with self._looking() as log, self._file_to_itself():
            log.catch_up()
            yield log

    @contextmanager
    def _looking(self) -> Iterator[_Log]:
        with self._lock, self._explaining_faults():
            log = self._log.get()
            if log.is_behind:
                with self._file_to_itself():
                    log.catch_up()
            yield log

    def _file_to_itself(self) -> AbstractContextManager[object]:
        """Readers take it too, so that nobody has the file open while it is replaced."""
        return file_lock(self._lock_file, ["the file"])

    @contextmanager
    def _explaining_faults(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(f"can't write the recording {self.path}: {error.strerror}") from None


class RecordingStore(AnswerStore):
    """Notes each answer that passes, also those that the store behind it already had.

    It gives the recording's earlier answers too, unless there is no fingerprint to vouch for them.
    """

    def __init__(
        self, recording: Recording, label: str, fingerprint: str | None, behind: AnswerStore
    ):
        self._recording, self._label, self._behind = recording, label, behind
        self._fingerprint = fingerprint or ""

    def get(self, key: str) -> Answer | None:
        if (answer := self._behind.get(key)) is not None:
            self._recording.add(self._label, self._fingerprint, key, answer)
            return answer
        if self._fingerprint:
            return self._recording.find(self._label, self._fingerprint, key)
        return self._recording.pages[self._label].get(key)

    def put(self, key: str, answer: Answer) -> None:
        try:
            self._behind.put(key, answer)
        finally:  # a fault in one store must not keep a paid answer from the other
            self._recording.add(self._label, self._fingerprint, key, answer)

    @contextmanager
    def lock(self, *keys: str) -> Iterator[None]:
        with self._behind.lock(*keys), self._recording.lock(self._label, keys):
            yield


class ReplayStore(NoStore):
    """Gives a recording's answers, and takes none."""

    def __init__(self, recording: Recording, label: str) -> None:
        self._page = recording.pages[label]

    def get(self, key: str) -> Answer | None:
        return self._page.get(key)


def _stamp_of(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _line(label: str, key: str, answer: Answer) -> bytes:
    return json.dumps([label, key, answer]).encode() + b"\n"


def _not_a_recording(path: Path) -> StoreError:
    return StoreError(f"{path} is not an owca recording, or is damaged")
