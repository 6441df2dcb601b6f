"""Runs batches on an executor, in order, with bounded work in flight."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import TypeVar

from owca_plugin.inputs.analysis import Job
from owca_plugin.inputs.origins import byte_size

T = TypeVar("T")
R = TypeVar("R")

_BATCH_ITEMS = 8
_BATCH_BYTES = 1_000_000
_BYTES_IN_FLIGHT = 200_000_000


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_in_order(
    work: Callable[[list[Job]], list[R]],
    items: Iterable[tuple[T, Job | None]],
    executor: Executor,
    workers: int,
) -> Iterator[tuple[T, R | None]]:
    """Each item with the outcome of its job, or with None if it has no job."""
    flying: deque[tuple[list[tuple[T, bool]], Future[list[R]] | None, int]] = deque()

    def land() -> Iterator[tuple[T, R | None]]:
        batch, future, _ = flying.popleft()
        outcomes = iter(future.result() if future else ())
        return ((item, next(outcomes) if had_job else None) for item, had_job in batch)

    def must_land() -> bool:
        too_many = len(flying) > 3 * workers or sum(size for *_, size in flying) > _BYTES_IN_FLIGHT
        return too_many or flying[0][1] is None

    try:
        for batch, jobs, size in _batches(items):
            flying.append((batch, executor.submit(work, jobs) if jobs else None, size))
            while flying and must_land():
                yield from land()
        while flying:
            yield from land()
    finally:
        for _, future, _ in flying:
            if future:
                future.cancel()


def _batches(
    items: Iterable[tuple[T, Job | None]],
) -> Iterator[tuple[list[tuple[T, bool]], list[Job], int]]:
    batch: list[tuple[T, bool]] = []
    jobs: list[Job] = []
    size = 0
    for item, job in items:
        batch.append((item, job is not None))
        if job:
            jobs.append(job)
            size += byte_size(job.content)
        if not jobs or len(batch) >= _BATCH_ITEMS or size >= _BATCH_BYTES:
            yield batch, jobs, size
            batch, jobs, size = [], [], 0
    if batch:
        yield batch, jobs, size
