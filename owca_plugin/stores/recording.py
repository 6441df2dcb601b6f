"""A recording: a run's answers as sorted JSON lines, to replay without key, model or network."""

from __future__ import annotations

import json
from collections import defaultdict
from pathlib import Path

from owca_plugin.errors import MissingAnswer, StoreError
from owca_plugin.files import write_atomically
from owca_plugin.stores.shelf import Answer, Shelf

FORMAT = 1
_FINGERPRINT = "#fingerprint"


class Recording:
    """A header line, then one `[label, key, answer]` line for each answer."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.pages: defaultdict[str, dict[str, Answer]] = defaultdict(dict)

    @classmethod
    def read(cls, path: Path) -> Recording:
        recording = cls(path)
        try:
            first, *lines = path.read_text(encoding="utf-8-sig").splitlines()
            version = json.loads(first)["owca_recording"]
            if version != FORMAT:
                raise StoreError(
                    f"the recording {path} has format {version}, from a newer owca than this one "
                    f"(format {FORMAT}): upgrade owca"
                )
            for label, key, answer in map(json.loads, filter(str.strip, lines)):
                recording.pages[label][key] = answer
        except OSError as error:
            raise StoreError(
                f"can't read the recording {path} ({error.strerror}): make it with --record, "
                "or with pytest --owca-record"
            ) from None
        except (ValueError, TypeError, KeyError):
            raise StoreError(f"{path} is not an owca recording, or is damaged") from None
        return recording

    @classmethod
    def start(cls, path: Path) -> Recording:
        """Begin to record, and fail now rather than after the calls if `path` won't do."""
        recording = cls(path)
        recording.save()
        return recording

    def save(self) -> None:
        """Add these answers to the file. Those that it has from other weights are dropped."""
        exists = self.path.exists() and self.path.stat().st_size > 0
        pages = (Recording.read(self.path) if exists else Recording(self.path)).pages
        for label, page in list(self.pages.items()):
            if pages[label].get(_FINGERPRINT) != page[_FINGERPRINT]:
                pages[label].clear()
            pages[label].update(page)
        lines = [json.dumps({"owca_recording": FORMAT})] + [
            json.dumps([label, key, answer])
            for label in sorted(pages)
            for key, answer in sorted(pages[label].items())
        ]
        try:
            write_atomically(self.path, "\n".join([*lines, ""]).encode())
        except OSError as error:
            raise StoreError(f"can't write the recording {self.path}: {error.strerror}") from None

    def missing(self, what: str) -> MissingAnswer:
        return MissingAnswer(
            f"the recording {self.path} lacks {what}: record it again with --record, "
            "or with pytest --owca-record"
        )


class RecordingShelf:
    """Notes each answer that passes, also those that the shelf behind it already had."""

    def __init__(self, recording: Recording, label: str, fingerprint: str | None, behind: Shelf):
        self._page, self._behind = recording.pages[label], behind
        self._page[_FINGERPRINT] = fingerprint or ""

    def get(self, key: str) -> Answer | None:
        answer = self._behind.get(key)
        if answer is None:
            return self._page.get(key)
        self._page[key] = answer
        return answer

    def put(self, key: str, answer: Answer) -> None:
        self._page[key] = answer
        self._behind.put(key, answer)


class ReplayShelf:
    def __init__(self, recording: Recording, label: str) -> None:
        self._page = recording.pages[label]

    def get(self, key: str) -> Answer | None:
        return self._page.get(key)

    def put(self, key: str, answer: Answer) -> None:
        pass
