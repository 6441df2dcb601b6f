import os
import subprocess
import sys
import traceback
import zipfile
from typing import ClassVar

import pytest

from owca_plugin import Comparer, Option, Oracle, ProviderError, UsageError
from support import run_process

PLUGIN = '''
import sys
from owca_plugin import Detection, Detector, hookimpl

def manhattan(a, b):
    """City blocks."""
    return abs(a - b).sum()

class Halves(Detector):
    name = "halves"

    def detect(self, picture):
        width, height = picture.size
        return [Detection((left, 0, left + width / 2, height)) for left in (0, width / 2)]

@hookimpl
def owca_register_providers(register):
    register(manhattan, name="manhattan", fingerprint="1")

@hookimpl
def owca_register_detectors(register):
    register(Halves)

@hookimpl
def owca_block_finished(block):
    print("block of", block.ledger.faces, file=sys.stderr)
'''
HOOKED = "from owca_plugin import hookimpl\n@hookimpl\n"
MODULES = {
    "a_crashing": "raise RuntimeError('no good')",
    "b_misspelt": HOOKED + "def owca_register_provider(register): ...",
    "c_usurping": HOOKED
    + "def owca_register_providers(register): register(lambda a: a, name='sface')",
    "d_deaf": HOOKED + "def owca_block_finished(block): 1 / 0",
    "e_good": PLUGIN,
}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment of a process that has the plugins, installed by pip from a wheel."""
    folder = tmp_path_factory.mktemp("plugin")
    files = {f"{name}.py": source for name, source in MODULES.items()} | {
        "extras-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: extras\nVersion: 1\n",
        "extras-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
        "extras-1.dist-info/entry_points.txt": "[owca]\n"
        + "".join(f"{n} = {n}\n" for n in MODULES),
        "extras-1.dist-info/RECORD": "",
    }
    wheel = folder / "extras-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    install = ["install", "-q", "--no-index", "--target", folder / "site", wheel]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    return os.environ | {"PYTHONPATH": str(folder / "site")}


def test_an_installed_provider_works_beside_broken_plugins(installed, tmp_path):
    (tmp_path / "points.csv").write_text("x,y\n0,0\n1,1\n5,5\n")
    options = ("--provider", "manhattan", "--threshold", 2, "--json")
    run = run_process("select", tmp_path / "points.csv", *options, env=installed)
    assert run.json["counts"] == {"faces": 3, "kept": 2}
    assert "block of 3" in run.err
    assert all(f"the plugin {name} failed" in run.err for name in list(MODULES)[:4])


def test_an_installed_detector_gives_the_boxes(installed, tmp_path):
    (tmp_path / "wide.pgm").write_bytes(b"P5 200 100 255\n" + os.urandom(20_000))
    options = ("--provider", "pixels", "--detector", "halves", "--json")
    clusters = run_process("select", tmp_path, *options, env=installed).json["clusters"]
    assert [c["members"][0]["box"] for c in clusters] == [[0, 0, 100, 100], [100, 0, 200, 100]]


def test_providers_lists_options_thresholds_and_readiness(installed):
    listing = run_process("providers", "--json", env=installed).json
    found = {each["name"]: each for each in listing["providers"]}
    assert found["manhattan"]["about"] == "City blocks."
    assert found["sface"]["thresholds"]["duplicate"] == 0.12
    assert (found["cosine"]["ready"], found["facepp"]["ready"]) == (True, False)
    assert "qps" in found["facepp"]["options"]
    assert len(listing["problems"]) == 3
    assert "FACEPP_API_KEY" in run_process("providers").out


class Talkative(Comparer):
    name = "talkative"
    options: ClassVar = {
        "mirror": Option(bool, False, "flip the pictures"),
        "token": Option(str, None, "the key", secret=True),
    }

    def compare(self, a, b):
        raise RuntimeError(f"401 for /compare?token={self.settings['token']}")


def test_a_switch_is_read_as_people_write_it():
    given = ["false", "False", "no", "off", "0", 0, False, "true", "YES", "on", "1", 1, True]
    read = [Talkative({"mirror": value}).settings["mirror"] for value in given]
    assert read == [False] * 7 + [True] * 6
    with pytest.raises(UsageError, match="true or false"):
        Talkative({"mirror": "flase"})


def test_a_plugins_secret_option_stays_out_of_its_label_and_its_errors():
    options = {"token": "hunter2"}
    oracle = Oracle(Talkative, options=options, cache=False)
    assert oracle.provider.label == "talkative"
    assert oracle.provider.fingerprint() == Talkative().fingerprint()
    with pytest.raises(ProviderError, match=r"token=\*\*\*") as raised:
        oracle.compare([0], [1])
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))
