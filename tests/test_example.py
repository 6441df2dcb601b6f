"""The service in examples/, through its own test. `--owca-record` records that from a stand-in."""

import os
import subprocess
import sys

from support import ROOT


def run_its_test(data, *options, **settings):
    inherited = {name: value for name, value in os.environ.items() if name != "DATABASE_URL"}
    unneeded = [f"-pno:{name}" for name in ("cacheprovider", "hypothesispytest")]
    command = [sys.executable, "-m", "pytest", *unneeded, "examples", *options]
    environment = inherited | {"ORL": str(data / "orl")} | settings
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert "1 passed" in done.stdout, done.stdout


def test_it_replays_with_no_key_and_no_model(request, data, tmp_path):
    if request.config.getoption("owca_record"):
        request.getfixturevalue("facepp")
        run_its_test(data, "--owca-record")
    else:
        run_its_test(data, OWCA_MODELS=str(tmp_path))


def test_the_same_recording_replays_on_postgres(data, postgres, postgres_server):
    run_its_test(data, DATABASE_URL=postgres)
    stored = "SELECT count(*) FROM owca_faces WHERE portrait IS NOT NULL"
    assert postgres_server.query(stored, postgres) == [(1,)]
