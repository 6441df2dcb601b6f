"""`audit`: what is filed wrongly in a gallery."""

from __future__ import annotations

import itertools
import os
from typing import Any, Unpack

from owca_plugin.errors import UsageError
from owca_plugin.face import Face, Loaded, Skipped
from owca_plugin.files import local_path
from owca_plugin.gallery.auditing import Auditing
from owca_plugin.gallery.enrolment import Enrolment, nobody_in, read_gallery, subjects
from owca_plugin.gallery.lookup import exhaustive_calls
from owca_plugin.gallery.result import Audit
from owca_plugin.inputs.labels import Labels, labels_of
from owca_plugin.inputs.reader import Reading
from owca_plugin.inputs.tables.saved_model import oracle_for, oracle_for_labelled
from owca_plugin.oracle.eq5_bound import DEFAULT_BLOCK_SIZE
from owca_plugin.oracle.oracle import Oracle, ProviderLike
from owca_plugin.oracle.requests import Embed, ask
from owca_plugin.run import ReadingOptions, Run


def audit(
    gallery: Any,
    oracle: Oracle | ProviderLike | None = None,
    *,
    labels: Labels | None = None,
    threshold: float | None = None,
    block_size: int = DEFAULT_BLOCK_SIZE,
    **reading: Unpack[ReadingOptions],
) -> Audit:
    """The pictures that are filed under the wrong person, and the folders that are one person.

    It changes nothing. The guide looks at everything for free, and the provider is asked only
    about what looks wrong. If a cap is spent, the result is `partial`.

    Args:
        gallery: A folder with a subfolder for each person, or a table with ids like `ann/1.jpg`.
            With `labels`, it is any input of `load_faces`, such as an array of vectors.
        labels: Whose each row or picture is, as for `calibrate`. One with no label is skipped.
        threshold, block_size: As for `Gallery`.
        reading: As for `load_faces`.
    """
    oracle = (oracle_for if labels is None else oracle_for_labelled)(gallery, oracle)
    limit = oracle.threshold("same_person", threshold)
    with Run(oracle, block_size) as run:
        if labels is None:
            found = _by_folder(gallery, run, Reading(**reading))
        else:
            found = _by_label(gallery, labels, run, Reading(keep_folders=True, **reading))
        run.inputs = found.read
        owners, bystanders = _one_face_a_picture(found, run)
        traits = run.traits(next(iter(owners)))
        if not traits.guide:
            raise UsageError(
                "an audit needs a `guide` and a `detector`: without them, it would take a call "
                "for every pair of pictures"
            )
        auditing = Auditing(run.place(list(owners)), owners, bystanders, threshold)
        run.drive(auditing.check())
    faces, names = len(auditing.owners), list(dict.fromkeys(auditing.owners.values()))
    same_person = auditing.same_person(limit)
    result = Audit(
        **run.result_fields(),
        threshold=limit,
        gallery_people=len(names),
        gallery_faces=faces,
        exhaustive_calls=exhaustive_calls(traits, faces, range(faces)),
        names=names,
        owners=auditing.owners,
        misfiled=auditing.misfiled(limit, same_person),
        same_person=same_person,
        mixed=auditing.mixed(limit),
        undecided=auditing.undecided(),
    )
    misfiled = {entry.face.source for entry in result.misfiled if entry.face.box}
    result.skipped = [entry for entry in result.skipped if entry.source not in misfiled]
    result.skipped += [Skipped(face.source, why) for face, why in auditing.left_out.items()]
    return result


def _one_face_a_picture(found: Enrolment, run: Run) -> tuple[dict[Face, str], dict[Face, Face]]:
    """The `owners` and `bystanders` of `Auditing`.

    A misfiled group photo is enrolled by no face, since none is like its folder's. So where the
    folder has a face to go by, such a picture is audited too.
    """
    photos = itertools.chain(*found.photos.values())
    sound = set()
    if in_groups := [face for faces in photos if len(faces) > 1 for face in faces]:
        sound = set(run.drive(ask(Embed(run.reading_block(in_groups[0]), in_groups))).sound)
    owners: dict[Face, str] = {}
    bystanders: dict[Face, Face] = {}
    for name, own in found.photos.items():
        enrolled = set(found.people[name])
        if not enrolled and len(own) > 1:  # the person whom it keeps showing may have two folders
            enrolled = set(subjects(own, run, Loaded()))
        for faces in own if enrolled else ():
            if usable := [face for face in faces if face in enrolled or face in sound]:
                face = max(usable, key=lambda face: (face in enrolled, face.size))
                owners[face] = name
                bystanders |= {other: face for other in usable if other is not face}
    return owners, bystanders


def _by_folder(gallery: Any, run: Run, reading: Reading) -> Enrolment:
    rule = "an audit takes a gallery's folder or table, or else faces with their `labels`"
    if not isinstance(gallery, str | os.PathLike):
        raise UsageError(rule)
    found = read_gallery(local_path(gallery, rule), run, reading)
    if not any(found.people.values()):
        raise nobody_in(gallery, found.read.skipped)
    return found


def _by_label(inputs: Any, labels: Labels, run: Run, reading: Reading) -> Enrolment:
    """Of the faces of one photo that share a label, only one is taken for that person."""
    faces = run.input_faces(inputs, reading)
    read = Loaded(faces)  # a copy, since the faces may be the caller's own list
    read.skipped, read.ignored = list(faces.skipped), faces.ignored
    photos: dict[str, dict[object, list[Face]]] = {}
    for face, label in zip(faces, labels_of(faces, labels, inputs, reading), strict=True):
        if label is None:
            read.skipped.append(Skipped(face.source, "it has no label"))
        else:
            photo = (face.source, face.time) if face.box else face
            photos.setdefault(label, {}).setdefault(photo, []).append(face)
    by_name = {name: list(own.values()) for name, own in photos.items()}
    people = {name: subjects(own, run, read) for name, own in by_name.items()}
    if not any(people.values()):
        why = f" ({read.skipped[0].source}: {read.skipped[0].reason})" if read.skipped else ""
        raise UsageError(f"there is no face with a label to audit{why}")
    return Enrolment(people, by_name, read)
