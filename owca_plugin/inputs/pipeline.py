"""Runs batches on an executor, in order, with bounded work in flight."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import Generic, NamedTuple, TypeVar

from owca_plugin.inputs.analysis import Work

T = TypeVar("T")
R = TypeVar("R")

_BATCH_ITEMS = 8
_BATCH_BYTES = 1_000_000
_BYTES_IN_FLIGHT, _BYTES_A_WORKER = 200_000_000, 70_000_000
"""The larger of the two holds. A worker's share is one run of a video's samples."""
_ITEMS_IN_FLIGHT = 5000


class _Pending(NamedTuple, Generic[T, R]):
    batch: list[tuple[T, bool]]
    """Each item, and whether it has a job."""
    future: Future[list[R]] | None
    size: int


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_in_order(
    work: Callable[[list[Work]], list[R]],
    items: Iterable[tuple[T, Work | None]],
    executor: Executor,
    workers: int,
) -> Iterator[tuple[T, R | None]]:
    """Each item with the outcome of its job, or with None if it has no job."""
    pending: deque[_Pending[T, R]] = deque()
    most_bytes = max(_BYTES_IN_FLIGHT, _BYTES_A_WORKER * workers)

    def collect() -> Iterator[tuple[T, R | None]]:
        batch, future, _ = pending.popleft()
        outcomes = iter(future.result() if future else ())
        return ((item, next(outcomes) if had_job else None) for item, had_job in batch)

    def must_collect() -> bool:
        too_many = len(pending) > 3 * workers or len(pending[-1].batch) > _ITEMS_IN_FLIGHT
        return too_many or sum(each.size for each in pending) > most_bytes or not pending[0].future

    try:
        for batch, jobs, size in _batches(items):
            if jobs or not pending:
                pending.append(_Pending(batch, executor.submit(work, jobs) if jobs else None, size))
            else:  # items without a job wait their turn, and take no worker's place
                pending[-1].batch.extend(batch)
            while pending and must_collect():
                yield from collect()
        while pending:
            yield from collect()
    finally:
        for each in pending:
            if each.future:
                each.future.cancel()


def _batches(
    items: Iterable[tuple[T, Work | None]],
) -> Iterator[tuple[list[tuple[T, bool]], list[Work], int]]:
    batch: list[tuple[T, bool]] = []
    jobs: list[Work] = []
    size = 0
    for item, job in items:
        batch.append((item, job is not None))
        if job:
            jobs.append(job)
            size += job.size
        if not jobs or len(batch) >= _BATCH_ITEMS or size >= _BATCH_BYTES:
            yield batch, jobs, size
            batch, jobs, size = [], [], 0
    if batch:
        yield batch, jobs, size
