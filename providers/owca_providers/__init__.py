"""owca's own providers and detectors, registered through the same hooks as anyone's."""

from collections.abc import Callable

from owca_plugin import hookimpl
from owca_providers.local.detectors import Scrfd, YuNet
from owca_providers.local.recognizers import ArcFace, SFace
from owca_providers.local.vectors import Cosine, Euclidean, Pixels
from owca_providers.remote.compreface import CompreFace
from owca_providers.remote.facepp import FacePlusPlus
from owca_providers.remote.rekognition import Rekognition


@hookimpl
def owca_register_providers(register: Callable[..., None]) -> None:
    for provider in (
        SFace,
        ArcFace,
        Cosine,
        Euclidean,
        Pixels,
        FacePlusPlus,
        Rekognition,
        CompreFace,
    ):
        register(provider)


@hookimpl
def owca_register_detectors(register: Callable[..., None]) -> None:
    register(YuNet)
    register(Scrfd)
