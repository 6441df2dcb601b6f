"""`load_faces` and `load_tracks`: reading the inputs once, for one run or for several."""

from __future__ import annotations

from typing import Any, Unpack

from owca_plugin.face import Face, Loaded, Track
from owca_plugin.inputs.reader import Reading
from owca_plugin.inputs.tables.saved_model import oracle_for
from owca_plugin.oracle.oracle import Oracle, ProviderLike
from owca_plugin.run import ReadingOptions, Run


def load_faces(
    inputs: Any,
    oracle: Oracle | ProviderLike | None = None,
    *,
    keep_folders: bool = False,
    **reading: Unpack[ReadingOptions],
) -> Loaded[Face]:
    """Every face in the inputs, in order, with `.skipped` for what gave none.

    Args:
        inputs: A folder, picture, video or table, or any iterable of those or of vectors. A
            picture is a path, encoded bytes, an RGB array or a PIL image.
        oracle: Gives the detector and the cache. Pass the one that will measure the faces, and
            they are embedded while their pixels are at hand.
        keep_folders: Name the files of several inputs from their common folder.
        fps: How many frames of a video to look at in a second.
        exclude: Folders to leave out.
        vector_column: The column of a table that holds the vector, or several: "x,y", "v0:v127"
            or "v*". It is needed only where a message says so.
        id_column: The column that names a table's rows.
        workers: How many pictures are read at once. The default is the number of cores.
        executor: Reads and embeds the pictures in place of this process's threads.
        progress: Called with the number of files read, and their total if it is known.
    """
    how = Reading(keep_folders=keep_folders, **reading)
    return Run(oracle_for(inputs, oracle)).read_faces(inputs, how)


def load_tracks(
    inputs: Any,
    oracle: Oracle | ProviderLike | None = None,
    *,
    folder_tracks: bool = False,
    **reading: Unpack[ReadingOptions],
) -> Loaded[Track]:
    """As `load_faces`, but as tracks: a face followed through a video, or one face of a photo.

    With `folder_tracks`, the photos of each innermost folder are one track.
    """
    how = Reading(keep_folders=folder_tracks, **reading)
    return Run(oracle_for(inputs, oracle)).read_tracks(inputs, how, by_folder=folder_tracks)
