"""Whatever happens to an archive, in any order, no correction is undone and nothing returns."""

import itertools
import multiprocessing
import os
import random
import shutil
import signal
import sys

import pytest

from archives import Archive, annotate, embeddings
from owca_plugin import Gallery, Oracle
from owca_plugin.cli import main
from support import visible

GONE = None


def killed_at(step, job):
    steps = itertools.count()

    def kill(event, arguments):
        if event == "os.rename" and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(kill)
    main(job)


class History(Archive):
    """An archive whose user remembers where each face should be."""

    def __init__(self, owca, folder, seed):
        super().__init__(owca, folder)
        self.random, self.numbers, self.cache = random.Random(seed), itertools.count(), folder / "c"
        self.options = ("--cache", self.cache, *["--portraits"] * (seed % 3 == 0))
        self.week, self.meant, self.erased = "a", {}, set()
        self.edited = set()
        """One edit to a group photo's copies between runs always has one reading."""

    def take_photos(self):
        for _ in range(3):
            people = self.random.sample(range(1, 7), self.random.choice([1, 1, 2]))
            self.add(self.week, "+".join(f"{person}-{next(self.numbers)}" for person in people))

    def finish_a_run(self):
        before = set(visible(self.out)) if self.out.exists() else set()
        names = self.names(self.week, *self.options)
        assert {face: names[face] for face in self.meant} == self.meant
        self.meant |= {face: name for face, name in names.items() if name}
        after = set(visible(self.out))
        assert all(file.startswith("unsorted/") for file in before - after)
        # Each named face has one file, in its folder, and a face that the user removed has none.
        filed = [f for file in after if not file.startswith("unsorted/") for f in self.faces(file)]
        assert sorted(filed) == sorted(face for face, name in names.items() if name)
        assert not any(self.faces(file) == [] or "~" in file for file in after)
        assert not self.erased & embeddings(self.cache)
        self.edited.clear()

    def kill_a_run(self):
        self.take_photos()
        arguments = self.random.randrange(8), self.job(self.week, *self.options)
        child = multiprocessing.get_context("fork").Process(target=killed_at, args=arguments)
        child.start()
        child.join()

    def rename_a_folder(self):
        old, new = self.a_person(), f"Name{next(self.numbers)}"
        (self.out / old).rename(self.out / new)
        self.meant = {face: new if name == old else name for face, name in self.meant.items()}

    def move_a_picture(self):
        file = self.random.choice(visible(self.out))
        target = self.random.choice([self.a_person(), f"Name{next(self.numbers)}"])
        is_free = not (self.out / target / file.partition("/")[2]).exists()
        if is_free and self.mean([file], target):
            self.move(file, target)

    def delete_a_picture(self):
        if self.mean([file := self.random.choice(visible(self.out))], GONE):
            (self.out / file).unlink()

    def delete_a_folder(self):
        if self.mean(self.files_of(name := self.a_person()), GONE):
            shutil.rmtree(self.out / name)

    def forget_somebody(self):
        if (files := self.files_of(name := self.a_person())) and self.mean(files, GONE):
            self.meant |= {face: GONE for face in self.meant if self.meant[face] == name}
            before = embeddings(self.cache)
            Gallery(self.out, Oracle("toy", cache=self.cache)).remove(name)
            self.erased |= before - embeddings(self.cache)

    def edit_metadata(self):
        pictures = sorted([*self.inputs.rglob("*.png"), *self.out.rglob("*.png")])
        for picture in self.random.sample(pictures, len(pictures) // 2):
            annotate(picture, str(next(self.numbers)))

    def move_the_originals(self):
        self.week = (self.inputs / self.week).rename(self.inputs / f"w{next(self.numbers)}").name

    def a_person(self):
        return self.random.choice(sorted(set(self.folders()) - {"unsorted"}))

    def files_of(self, name):
        return [f"{name}/{file}" for file in visible(self.out / name)]

    def faces(self, file):
        """The ids of the faces that a file of the gallery stands for."""
        folder, name = file.split("/")
        photo, _, number = name[:-4].partition("#")
        if number or "+" not in photo:
            return [f"{photo}.png{number and '#'}{number}"]
        whole = (n for n in (1, 2) if not (self.out / folder / f"{photo}#{n}.jpg").exists())
        return [id for n in whole if self.meant.get(id := f"{photo}.png#{n}") == folder]

    def mean(self, files, name):
        """Note what an edit means, unless it could be read in two ways."""
        shared = {file.partition("/")[2] for file in files if "+" in file and "#" not in file}
        if shared & self.edited or not all(map(self.faces, files)):
            return False
        self.edited |= shared
        self.meant |= {face: name for file in files for face in self.faces(file)}
        return True


@pytest.mark.parametrize("seed", range(6))
def test_no_correction_is_undone_and_nothing_returns(owca, tmp_path, seed):
    history = History(owca, tmp_path, seed)
    history.add("a", *(f"{person}-{100 + view}" for person in (1, 2, 3) for view in range(3)))
    history.finish_a_run()
    edits = "rename_a_folder move_a_picture move_a_picture delete_a_picture delete_a_folder"
    others = "take_photos take_photos kill_a_run forget_somebody edit_metadata move_the_originals"
    for _ in range(6):
        for action in history.random.sample([*edits.split(), *others.split()], 4):
            if len(history.folders()) > 2 or action in ("take_photos", "kill_a_run"):
                getattr(history, action)()
        history.finish_a_run()
