"""Helpers for tests: stand-in servers, a conformance check for providers, and pytest fixtures.

Names load on first use, because every pytest run on the machine imports this package.
"""

TYPE_CHECKING = False

if TYPE_CHECKING:
    from owca_plugin.testing.compreface import CompreFaceStandIn as CompreFaceStandIn
    from owca_plugin.testing.conformance import check_provider as check_provider
    from owca_plugin.testing.facepp import FaceppStandIn as FaceppStandIn
    from owca_plugin.testing.rekognition import RekognitionStandIn as RekognitionStandIn
else:
    from owca_plugin import _export_lazily

    _export_lazily(
        globals(),
        {
            "compreface": "CompreFaceStandIn",
            "conformance": "check_provider",
            "facepp": "FaceppStandIn",
            "rekognition": "RekognitionStandIn",
        },
    )
