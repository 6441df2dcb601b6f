"""Thin out, sort and identify faces with as few paid calls as possible.

Names load on first use, because every pytest run on the machine imports this package.
"""

TYPE_CHECKING = False  # importing `typing` would cost more than all the rest of this module

if TYPE_CHECKING:
    from owca_plugin.errors import BoundExceeded as BoundExceeded
    from owca_plugin.errors import BudgetSpent as BudgetSpent
    from owca_plugin.errors import InputError as InputError
    from owca_plugin.errors import MissingAnswer as MissingAnswer
    from owca_plugin.errors import NoFace as NoFace
    from owca_plugin.errors import NotReady as NotReady
    from owca_plugin.errors import OwcaError as OwcaError
    from owca_plugin.errors import ProviderError as ProviderError
    from owca_plugin.errors import StoreError as StoreError
    from owca_plugin.errors import Throttled as Throttled
    from owca_plugin.errors import TryAgain as TryAgain
    from owca_plugin.errors import UsageError as UsageError
    from owca_plugin.face import Face as Face
    from owca_plugin.face import Track as Track
    from owca_plugin.gallery.audit import audit as audit
    from owca_plugin.gallery.gallery import Gallery as Gallery
    from owca_plugin.gallery.identify import identify as identify
    from owca_plugin.gallery.result import Match as Match
    from owca_plugin.gallery.search import Hit as Hit
    from owca_plugin.grouping.group import Grouper as Grouper
    from owca_plugin.grouping.group import group as group
    from owca_plugin.inputs.embed import embed as embed
    from owca_plugin.inputs.load import load_faces as load_faces
    from owca_plugin.inputs.load import load_tracks as load_tracks
    from owca_plugin.live.events import Event as Event
    from owca_plugin.live.gate import Gate as Gate
    from owca_plugin.live.watch import watch as watch
    from owca_plugin.oracle.metrics import export_metrics as export_metrics
    from owca_plugin.oracle.oracle import Oracle as Oracle
    from owca_plugin.output.copies import copy_to as copy_to
    from owca_plugin.output.embeddings import write_embeddings as write_embeddings
    from owca_plugin.output.report import write_report as write_report
    from owca_plugin.output.spreadsheet import write_csv as write_csv
    from owca_plugin.output.xmp import write_xmp as write_xmp
    from owca_plugin.plugins.contracts import Comparer as Comparer
    from owca_plugin.plugins.contracts import Embedder as Embedder
    from owca_plugin.plugins.contracts import Option as Option
    from owca_plugin.plugins.detection import Detection as Detection
    from owca_plugin.plugins.detection import Detector as Detector
    from owca_plugin.plugins.functions import compares_many as compares_many
    from owca_plugin.plugins.hooks import hookimpl as hookimpl
    from owca_plugin.selection.select import select as select
    from owca_plugin.selection.selector import Selector as Selector
    from owca_plugin.studies.calibration import calibrate as calibrate
    from owca_plugin.studies.evaluation import evaluate as evaluate
    from owca_plugin.thresholds import Thresholds as Thresholds

_EXPORTS = {
    "gallery.audit": "audit",
    "inputs.embed": "embed",
    "gallery.gallery": "Gallery",
    "live.events": "Event",
    "live.gate": "Gate",
    "grouping.group": "Grouper group",
    "gallery.identify": "identify",
    "oracle.metrics": "export_metrics",
    "oracle.oracle": "Oracle",
    "inputs.load": "load_faces load_tracks",
    "selection.select": "select",
    "selection.selector": "Selector",
    "live.watch": "watch",
    "errors": "BoundExceeded BudgetSpent InputError MissingAnswer NoFace NotReady OwcaError "
    "ProviderError StoreError Throttled TryAgain UsageError",
    "face": "Face Track",
    "gallery.search": "Hit",
    "gallery.result": "Match",
    "output.copies": "copy_to",
    "output.embeddings": "write_embeddings",
    "output.report": "write_report",
    "output.spreadsheet": "write_csv",
    "output.xmp": "write_xmp",
    "plugins.contracts": "Comparer Embedder Option",
    "plugins.detection": "Detection Detector",
    "plugins.functions": "compares_many",
    "plugins.hooks": "hookimpl",
    "studies.calibration": "calibrate",
    "studies.evaluation": "evaluate",
    "thresholds": "Thresholds",
}


def _export_lazily(package: dict[str, object], exports: dict[str, str]) -> None:
    homes = {name: module for module, names in exports.items() for name in names.split()}

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(f"{package['__name__']}.{homes[name]}"), name)

    package.update(__all__=sorted(homes), __getattr__=load, __dir__=lambda: sorted(homes))


_export_lazily(globals(), _EXPORTS)
