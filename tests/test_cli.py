import os
import pty
import re
import subprocess

import click
import pytest

import toys
from owca_plugin import Oracle, UsageError, cli
from support import ORL_EMBEDDINGS, OWCA, blank, run_process

COSINE = (ORL_EMBEDDINGS, "--provider", "cosine", "--threshold", 0.12)


@pytest.fixture
def facepp_scorer():
    return "toy"


def test_the_summary_starts_with_the_faces_and_ends_with_the_bound(owca):
    lines = owca("select", *COSINE).out.splitlines()
    assert lines[0].endswith("of 400 faces in 400 rows.")
    assert lines[-2] == "Paid calls: none."
    assert lines[-1].endswith("bound of 4,180.")


@pytest.mark.parametrize("command", ["select", "group"])
def test_the_summary_shows_money_apart_from_free_work(owca, facepp, tmp_path, command):
    job = (command, toys.album(tmp_path / "in", 2, 3), "--provider", "facepp", *toys.TOY_PARTS)
    first, *_, paid, free, _ = owca(*job, "-o", "price=0.25").out.splitlines()
    assert first.endswith("in 6 photos.")
    assert paid == f"Paid calls: {facepp.requests} to facepp, costing {facepp.requests / 4:g}."
    assert free.startswith("Free work: 6 faces read by toy")
    assert "Paid calls: none." in owca(*job).out


def test_a_message_names_a_flag_here_and_a_keyword_in_python(owca):
    assert owca("select", ORL_EMBEDDINGS, "--max-calls", -1).refused(2, "--max-calls must be")
    with pytest.raises(UsageError, match="`max_calls` must be"):
        Oracle(max_calls=-1)


def test_the_json_has_the_promised_fields(owca):
    document = owca("select", *COSINE, "--json").json
    costs = {
        "asked",
        "bound",
        "calls",
        "cache_hits",
        "attempts",
        "guide_distances",
        "provider_seconds",
    }
    assert (document["format"], document["kind"], document["strategy"]) == (1, "select", "frugal")
    assert {"provider", "guide", "threshold", "block_size", "partial", "skipped"} <= document.keys()
    assert {"id", "source", "box", "time", "distance", "weight", "poor", "undecided"} <= document[
        "clusters"
    ][0]["members"][0].keys()
    for name in costs:
        assert document["ledger"][name] == sum(
            block[name] for block in document["ledger"]["blocks"]
        )


@pytest.mark.parametrize("command", ["select", "group"])
@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["missing"], 2, "missing doesn't exist"),
        (["empty"], 1, "no picture"),
        ([ORL_EMBEDDINGS], 1, "--provider cosine"),
        ([ORL_EMBEDDINGS, "--provider", "euclidean"], 2, "--threshold"),
        ([*COSINE, "--copy-to", "out"], 2, "use --json"),
        (["empty", "--threshold", "-1"], 2, "from 0 to 1"),
        (["empty", "--threshold", "nan"], 2, "from 0 to 1"),
        (["empty", "--threshold", "0.5"], 2, "A cosine distance of 0.5 (Immich, deepface) is 0.25"),
        (["empty", "--provider", "facepp", "--threshold", "80"], 2, "a score of 80% is 0.2"),
        (["empty", "--block-size", "1"], 2, "block size must be 2 or more"),
        (["empty", "--fps", "0"], 2, "fps"),
        (["empty", "--provider", "nope"], 2, "choose from"),
        (["empty", "-o", "nope=1"], 2, "no option 'nope'"),
        (["empty", "-o", "nope"], 2, "KEY=VALUE"),
        (["empty", "--nope"], 2, "--nope"),
        (["empty", "--report", ORL_EMBEDDINGS], 2, "would overwrite"),
    ],
)
def test_a_mistake_gets_one_clear_line(
    owca, tmp_path, monkeypatch, command, arguments, status, words
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    assert owca(command, *arguments).refused(status, words)


def test_no_usable_face_is_a_failure(owca, tmp_path):
    blank().save(tmp_path / "wall.png")
    assert owca("select", tmp_path, "--provider", "toy").refused(1, "wall.png: no face found")


def test_names_cannot_drive_the_terminal(owca, tmp_path):
    (tmp_path / "points.csv").write_text("id,x\n\x1b[2J[bold]a,1\n")
    run = owca("select", tmp_path / "points.csv", "--provider", "euclidean", "--threshold", 1)
    assert "\\x1b[2J[bold]a" in run.out


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    command = [*OWCA, "select", *map(str, COSINE)]
    subprocess.run(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}, check=True)
    assert b"Reading" in os.read(ours, 100_000)


def test_help_loads_nothing_heavy():
    run = run_process("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "select" in run.out
    assert not any(f" {name}\n" in run.err for name in ("numpy", "rich", "pluggy"))


def commands(group, path=()):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from commands(command, (*path, name))
        else:
            yield pytest.param((*path, name), command, id=" ".join([*path, name]))


@pytest.mark.parametrize(("path", "command"), list(commands(cli.owca)))
def test_help_has_a_sentence_for_each_option_and_ends_with_an_example(owca, path, command):
    for option in (each for each in command.params if isinstance(each, click.Option)):
        assert re.match(r"[A-Z]\S* .*\.($| \[)", option.help), option.name
    assert f"Example:\n  owca {' '.join(path)}" in owca(*path, "--help").out


def test_files_are_written_even_if_nobody_reads_the_summary(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*OWCA, "select", *map(str, COSINE), "--report", tmp_path / "report.html"]
    subprocess.run(command, stdout=writer)
    os.close(writer)
    assert (tmp_path / "report.html").stat().st_size


def test_a_chart_replaces_only_an_earlier_one(owca, tmp_path):
    plot = ("reproduce", "points", "--json", "--plot", tmp_path / "chart.svg")
    assert [owca(*plot).status for _ in range(2)] == [0, 0]
    (tmp_path / "chart.svg").write_text("<svg>my logo</svg>")
    assert owca(*plot).status == 2
    assert (tmp_path / "chart.svg").read_text() == "<svg>my logo</svg>"


def test_every_public_name_loads():
    import owca_plugin

    assert all(getattr(owca_plugin, name) for name in owca_plugin.__all__)
