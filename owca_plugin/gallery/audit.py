"""`audit`: what is filed wrongly in a gallery."""

from __future__ import annotations

from pathlib import Path
from typing import Unpack

from owca_plugin.errors import UsageError
from owca_plugin.face import Skipped
from owca_plugin.files import PathLike
from owca_plugin.gallery.auditing import Auditing
from owca_plugin.gallery.enrolment import nobody_in, read_gallery
from owca_plugin.gallery.lookup import exhaustive_calls, threshold_among
from owca_plugin.gallery.result import Audit
from owca_plugin.inputs.reader import Reading
from owca_plugin.inputs.tables.saved_model import oracle_for
from owca_plugin.oracle.eq5_bound import DEFAULT_BLOCK_SIZE
from owca_plugin.oracle.oracle import Oracle, ProviderLike
from owca_plugin.run import ReadingOptions, Run


def audit(
    gallery: PathLike,
    oracle: Oracle | ProviderLike | None = None,
    *,
    threshold: float | None = None,
    block_size: int = DEFAULT_BLOCK_SIZE,
    **reading: Unpack[ReadingOptions],
) -> Audit:
    """The pictures that are filed under the wrong person, and the folders that are one person.

    It changes nothing. The guide looks at everything for free, and the provider is asked only
    about what looks wrong. If a cap is spent, the result is `partial`.

    Args:
        gallery: A folder with a subfolder for each person, or a table with ids like `ann/1.jpg`.
        threshold, block_size: As for `Gallery`.
        reading: As for `load_faces`.
    """
    oracle = oracle_for(gallery, oracle)
    among = threshold_among(oracle, threshold)
    with Run(oracle, block_size) as run:
        found = read_gallery(Path(gallery).expanduser().absolute(), run, Reading(**reading))
        run.inputs = found.read
        owners = {face: name for name, faces in found.people.items() for face in faces}
        if not owners:
            raise nobody_in(gallery, found.read.skipped)
        traits = run.traits(next(iter(owners)))
        if not traits.guide:
            raise UsageError(
                "an audit needs a `guide` and a `detector`: without them, it would take a call "
                "for every pair of pictures"
            )
        auditing = Auditing(run.place(list(owners)), owners, threshold)
        run.drive(auditing.check())
    faces, names = len(auditing.owners), list(dict.fromkeys(auditing.owners.values()))
    same_person = auditing.same_person(among)
    result = Audit(
        **run.result_fields(),
        threshold=among(faces),
        gallery_people=len(names),
        gallery_faces=faces,
        exhaustive_calls=exhaustive_calls(traits, faces, range(faces)),
        names=names,
        owners=auditing.owners,
        misfiled=auditing.misfiled(among(faces), same_person),
        same_person=same_person,
        mixed=auditing.mixed(among(faces)),
        undecided=auditing.undecided(),
    )
    result.skipped += [Skipped(face.source, why) for face, why in auditing.left_out.items()]
    return result
