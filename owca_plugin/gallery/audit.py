"""`audit`: what is filed wrongly in a gallery."""

from __future__ import annotations

from concurrent.futures import Executor
from pathlib import Path

from owca_plugin.errors import UsageError
from owca_plugin.face import Skipped
from owca_plugin.files import PathLike
from owca_plugin.gallery.auditing import Auditing
from owca_plugin.gallery.enrolment import nobody_in, read_gallery
from owca_plugin.gallery.lookup import confirm_all, exhaustive_calls, threshold_among
from owca_plugin.gallery.result import Audit
from owca_plugin.inputs.load import Progress
from owca_plugin.inputs.reader import Reading
from owca_plugin.inputs.tables.saved_model import oracle_for
from owca_plugin.oracle.eq5_bound import DEFAULT_BLOCK_SIZE, check_block_size
from owca_plugin.oracle.oracle import Oracle, ProviderLike


def audit(
    gallery: PathLike,
    oracle: Oracle | ProviderLike | None = None,
    *,
    threshold: float | None = None,
    block_size: int = DEFAULT_BLOCK_SIZE,
    vector_column: str | None = None,
    id_column: str | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Audit:
    """The pictures that are filed under the wrong person, and the folders that are one person.

    It changes nothing. The guide looks at everything for free, and the provider is asked only
    about what looks wrong. If a cap is spent, the result is `partial`.

    Args:
        gallery: A folder with a subfolder for each person, or a table with ids like `ann/1.jpg`.
        threshold, block_size: As for `Gallery`.
        vector_column, id_column, workers, executor, progress: As for `load_faces`.
    """
    oracle = oracle_for(gallery, oracle)
    among = threshold_among(oracle, threshold)
    check_block_size(block_size)
    reading = Reading(
        vector_column=vector_column,
        id_column=id_column,
        workers=workers,
        executor=executor,
        progress=progress,
    )
    found = read_gallery(Path(gallery).expanduser().absolute(), oracle, reading)
    owners = {face: name for name, faces in found.people.items() for face in faces}
    if not owners:
        raise nobody_in(gallery, found.read.skipped)
    traits = oracle.distances.traits(next(iter(owners)), block_size)
    if not traits.guide:
        raise UsageError(
            "an audit needs a `guide` and a `detector`: without them, it would take a call for "
            "every pair of pictures"
        )
    auditing = Auditing(traits, owners, threshold)
    stopped = _run(auditing, oracle)
    faces, names = len(auditing.owners), list(dict.fromkeys(auditing.owners.values()))
    same_person = auditing.same_person(among)
    result = Audit(
        provider=oracle.provider.name,
        guide=traits.guide.name,
        threshold=among(faces),
        block_size=block_size,
        blocks=[block.ledger for block in auditing.blocks],
        skipped=[Skipped(face.source, why) for face, why in auditing.left_out.items()],
        stopped=stopped,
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
    result.add_reading(found.read, is_own=True)
    oracle.stores.tape.save()
    return result


def _run(auditing: Auditing, oracle: Oracle) -> str | None:
    """Returns why it stopped early, if a cap made it."""
    if (stopped := oracle.distances.run_within_caps(auditing.plan())) is None:
        stopped = confirm_all(oracle, auditing.blocks[0].traits, auditing.checks)
    for block in auditing.blocks:
        block.finish()
    return stopped
