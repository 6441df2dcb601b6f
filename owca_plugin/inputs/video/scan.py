"""The frames of a video file: from the stores if they have them, or else by decoding it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeAlias

from owca_plugin.errors import InputError
from owca_plugin.face import KEY_LENGTH, Face
from owca_plugin.inputs.analysis import Findings, Spot, Work, stored_spots
from owca_plugin.inputs.detections import Detections, FaceFinder
from owca_plugin.inputs.origins import VideoFrame
from owca_plugin.inputs.photo_store import parsed, picture_key
from owca_plugin.inputs.sources import Source
from owca_plugin.inputs.video.changed_regions import Layout, Look, RunJob, laid_out
from owca_plugin.inputs.video.samples import Moment, VideoFile

_READING_VERSION = 2
"""Part of the stored keys: raise it when the same file would give other samples or looks."""

Begun: TypeAlias = Iterator[tuple[Detections, Work | None]]


class VideoScan:
    """One video's frames, each with the work that is left. The last has no `moment`."""

    def __init__(
        self,
        finder: FaceFinder,
        source: Source,
        fps: float,
        is_withheld: Callable[[Face], bool] | None,
    ) -> None:
        self._finder, self._source, self._fps = finder, source, fps
        video = self._video = VideoFile(source.content)
        _, video.pixels, video.first_key = finder.store.keys_of_video(video.path, video.key)
        self._is_withheld = is_withheld
        self._key = f"{video.first_key}/fps={fps:g}/v{_READING_VERSION}"
        self._end = Detections(source)
        self._latest: list[Face] = []

    def every_face(self) -> Begun:
        """Look at each sample whole, so that its faces and their keys depend on nothing else."""
        if stored := self._stored("samples"):
            self._end.problem = stored["unread"] or None
            for moment in stored["moments"]:
                frame, content = self._stored_frame(moment)
                yield frame, self._finder.job(frame, content)
        else:
            moments = []
            for sample in self._video.samples(self._fps):
                moments.append(sample.moment)
                frame = self._frame(sample.moment)
                yield frame, self._finder.job(frame, sample.pixels)
            self._store("samples", {"moments": moments, "unread": self._video.unread})
            self._end.problem = self._video.unread or None
        yield self._end, None

    def changed_faces(self) -> Begun:
        """Look only where something changed. A face that didn't is given again, as it was."""
        for number in itertools.count():
            if not (stored := self._stored(number)):
                break
            if "unread" in stored:
                self._end.problem = stored["unread"] or None
                yield self._end, None
                return
            for moment, spots, layout in stored["samples"]:
                frame, content = self._stored_frame(moment)
                frame.finish = partial(self._finish_sample, frame, layout)
                yield frame, self._finder.job_for(frame, stored_spots(spots), content)
        if self._finder.is_replaying:  # a recording may have whole looks in place of runs
            yield from self.every_face()
        else:
            yield from self._decoded(first=number)

    def _decoded(self, first: int) -> Begun:
        """The runs from the first that isn't stored."""
        self._finder.prepare()
        number, job = -1, RunJob(self._source.name, [])
        frames: list[Detections] = []
        try:
            for sample in self._video.samples(self._fps):
                if sample.change.starts_run:
                    yield from self._begin_run(number, frames, job)
                    number, frames, job = number + 1, [], RunJob(self._source.name, [])
                if number >= first:
                    frames.append(self._frame(sample.moment))
                    job.samples.append((sample.change, sample.changed_pixels()))
        except InputError as error:
            self._end.problem = str(error)
            yield from self._begin_run(None, frames, job)  # cut short, so not to be stored
        else:
            yield from self._begin_run(number, frames, job)
            self._store(number + 1, {"unread": self._video.unread})
            self._end.problem = self._end.problem or self._video.unread or None
        yield self._end, None

    def _begin_run(self, number: int | None, frames: list[Detections], job: RunJob) -> Begun:
        """The first frame of a run takes the job, and its outcome fills them all."""
        for frame in frames:
            is_first = frame is frames[0]
            frame.finish = partial(self._finish_run, number, frames) if is_first else _nothing
            yield frame, job if is_first else None

    def _finish_run(
        self, number: int | None, frames: list[Detections], looks: list[Look] | InputError
    ) -> None:
        if isinstance(looks, InputError):
            self._end.problem = str(looks)
            return
        entries = []
        for frame, look in zip(frames, looks, strict=True):
            self._finish_sample(frame, look.layout, look.findings)
            entries.append((frame.moment, look.findings.spots, look.layout))
        if number is not None:
            self._store(number, {"samples": entries})

    def _finish_sample(
        self, frame: Detections, layout: Layout, outcome: Findings | InputError | None
    ) -> None:
        if isinstance(outcome, InputError):
            self._end.problem = str(outcome)
        elif outcome:
            self._finder.adopt(frame, outcome)
        frame.faces = self._latest = laid_out(layout, self._latest, frame.faces)

    def _frame(self, moment: Moment) -> Detections:
        key, origin = _frame_key(self._video.first_key, moment), VideoFrame(self._video, moment)
        return Detections(
            self._source, moment=moment, key=key, origin=origin, is_withheld=self._is_withheld
        )

    def _stored_frame(self, stored: list[Any]) -> tuple[Detections, Callable[[], Any]]:
        """The frame, and how to get its pixels if it turns out to need them."""
        moment = Moment(*stored)
        return self._frame(moment), partial(self._video.frame_at, moment)

    def _stored(self, part: str | int) -> Any:
        stored = self._finder.store.get(f"{self._key}/{part}")
        if not isinstance(stored, dict):
            return None
        is_damaged = any(stored_spots(spots) is None for _, spots, _ in stored.get("samples", ()))
        return None if is_damaged else stored

    def _store(self, part: str | int, value: Any) -> None:
        self._finder.store.put(f"{self._key}/{part}", value)


def stored_detections(key: str, answer: object) -> Iterator[tuple[str, list[Spot]]]:
    """The pictures that a detector's stored answer tells of, each with its key: one, or a run."""
    stored = parsed(answer)
    if spots := stored_spots(stored):
        yield picture_key(key), spots
    elif isinstance(stored, dict):
        for moment, spots, _ in stored.get("samples", ()):
            yield _frame_key(key[:KEY_LENGTH], Moment(*moment)), stored_spots(spots) or []


def _frame_key(video_key: str, moment: Moment) -> str:
    return f"{video_key}@{moment.key}"


def _nothing(outcome: None) -> None:
    pass
