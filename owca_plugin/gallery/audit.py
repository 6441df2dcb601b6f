"""`audit`: what is filed wrongly in a gallery."""

from __future__ import annotations

import os
from typing import Any, Unpack

from owca_plugin.errors import UsageError
from owca_plugin.face import Face, Loaded, Skipped
from owca_plugin.files import local_path
from owca_plugin.gallery.auditing import Auditing
from owca_plugin.gallery.enrolment import nobody_in, read_gallery, subjects
from owca_plugin.gallery.lookup import exhaustive_calls
from owca_plugin.gallery.result import Audit
from owca_plugin.inputs.labels import Labels, labels_of
from owca_plugin.inputs.reader import Reading
from owca_plugin.inputs.tables.saved_model import oracle_for, oracle_for_labelled
from owca_plugin.oracle.eq5_bound import DEFAULT_BLOCK_SIZE
from owca_plugin.oracle.oracle import Oracle, ProviderLike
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
            people = _people_by_folder(gallery, run, Reading(**reading))
        else:
            people = _people_by_label(gallery, labels, run, Reading(keep_folders=True, **reading))
        owners = {face: name for name, faces in people.items() for face in faces}
        traits = run.traits(next(iter(owners)))
        if not traits.guide:
            raise UsageError(
                "an audit needs a `guide` and a `detector`: without them, it would take a call "
                "for every pair of pictures"
            )
        auditing = Auditing(run.place(list(owners)), owners, threshold)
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
    result.skipped += [Skipped(face.source, why) for face, why in auditing.left_out.items()]
    return result


def _people_by_folder(gallery: Any, run: Run, reading: Reading) -> dict[str, list[Face]]:
    rule = "an audit takes a gallery's folder or table, or else faces with their `labels`"
    if not isinstance(gallery, str | os.PathLike):
        raise UsageError(rule)
    found = read_gallery(local_path(gallery, rule), run, reading)
    run.inputs = found.read
    if not any(found.people.values()):
        raise nobody_in(gallery, found.read.skipped)
    return found.people


def _people_by_label(
    inputs: Any, labels: Labels, run: Run, reading: Reading
) -> dict[str, list[Face]]:
    """Of the faces of one photo that share a label, only one is taken for that person."""
    faces = run.input_faces(inputs, reading)
    run.inputs = read = Loaded(faces)  # a copy, since the faces may be the caller's own list
    read.skipped, read.ignored = list(faces.skipped), faces.ignored
    photos: dict[str, dict[object, list[Face]]] = {}
    for face, label in zip(faces, labels_of(faces, labels, inputs, reading), strict=True):
        if label is None:
            read.skipped.append(Skipped(face.source, "it has no label"))
        else:
            photo = (face.source, face.time) if face.box else face
            photos.setdefault(label, {}).setdefault(photo, []).append(face)
    people = {name: subjects(list(own.values()), run, read) for name, own in photos.items()}
    if not any(people.values()):
        why = f" ({read.skipped[0].source}: {read.skipped[0].reason})" if read.skipped else ""
        raise UsageError(f"there is no face with a label to audit{why}")
    return people
