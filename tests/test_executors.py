"""Reading and embedding on other executors gives the local result."""

import json
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack

import distributed
import pytest

import toys
from owca_plugin import Oracle, load_faces, select
from support import OWCA, wait_until


def test_a_process_pool(data):
    inputs = [data / "orl/s1", data / "video/classroom.gif"]
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        remote = select(inputs, Oracle(cache=False), executor=pool)
    assert remote.to_dict()["clusters"] == select(inputs).to_dict()["clusters"]


def test_a_dask_cluster_that_loses_a_worker(data, owca, tmp_path):
    environment = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(tmp_path)}
    with ExitStack() as stack:

        def launch(role, *options):
            command = [sys.executable, "-m", f"distributed.cli.dask_{role}", "--host", "127.0.0.1"]
            command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0", *options]
            process = stack.enter_context(subprocess.Popen(command, env=environment))
            stack.callback(process.kill)
            return process

        file = tmp_path / "scheduler.json"
        launch("scheduler", "--port", "0", "--scheduler-file", file)
        wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        address = json.loads(file.read_text())["address"]
        victim, _ = (launch("worker", address, "--nthreads", "1", "--no-nanny") for _ in range(2))
        client = stack.enter_context(distributed.Client(address))
        client.wait_for_workers(2)

        job = ["select", data / "orl", "--json"]
        run = subprocess.Popen(
            [*OWCA, *job, "--no-cache", "--scheduler", address], stdout=subprocess.PIPE
        )
        wait_until(lambda: sum(map(bool, client.processing().values())) == 2)
        victim.kill()
        assert run.poll() is None
        assert json.loads(run.communicate()[0])["clusters"] == owca(*job).json["clusters"]


class Counted:
    """Notes the most calls that ever ran at once."""

    def __init__(self, concurrency):
        super().__init__()
        self.concurrency, self.running, self.most = concurrency, [], 0

    def counting(self, work, argument):
        self.running.append(None)
        time.sleep(0.01)
        self.most = max(self.most, len(self.running))
        self.running.pop()
        return work(argument)


class CountedDetector(Counted, toys.ToyDetector):
    def detect(self, picture):
        return self.counting(super().detect, picture)


class CountedProvider(Counted, toys.ToyProvider):
    def embed(self, face):
        return self.counting(super().embed, face)


@pytest.mark.parametrize(("detections", "embeddings"), [(1, 1), (3, 1), (3, 2)])
def test_a_part_is_called_as_often_at_once_as_it_declares(tmp_path, detections, embeddings):
    detector, provider = CountedDetector(detections), CountedProvider(embeddings)
    album = toys.album(tmp_path, people=2)

    def read(_):
        return load_faces(album, Oracle(provider, detector=detector, cache=False), workers=4)

    with ThreadPoolExecutor(2) as threads:
        assert [len(faces) for faces in threads.map(read, range(2))] == [20, 20]
    assert (detector.most, provider.most) == (detections, embeddings)
