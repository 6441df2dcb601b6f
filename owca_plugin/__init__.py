"""Pick the few faces that stand for all of them, and group tracks into people, in few calls.

Names load on first use, because every pytest run on the machine imports this package.
"""

TYPE_CHECKING = False  # importing `typing` would cost more than all the rest of this module

if TYPE_CHECKING:
    from owca_plugin.api import group as group
    from owca_plugin.api import load_faces as load_faces
    from owca_plugin.api import load_tracks as load_tracks
    from owca_plugin.api import select as select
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
    from owca_plugin.gating.gate import Gate as Gate
    from owca_plugin.grouping.grouper import Grouper as Grouper
    from owca_plugin.oracle.oracle import Oracle as Oracle
    from owca_plugin.output.copies import copy_to as copy_to
    from owca_plugin.output.report import write_report as write_report
    from owca_plugin.plugins.contracts import Comparer as Comparer
    from owca_plugin.plugins.contracts import Detection as Detection
    from owca_plugin.plugins.contracts import Detector as Detector
    from owca_plugin.plugins.contracts import Embedder as Embedder
    from owca_plugin.plugins.contracts import Option as Option
    from owca_plugin.plugins.contracts import Thresholds as Thresholds
    from owca_plugin.plugins.functions import compares_many as compares_many
    from owca_plugin.plugins.hooks import hookimpl as hookimpl
    from owca_plugin.selection.selector import Selector as Selector
    from owca_plugin.studies.calibration import calibrate as calibrate
    from owca_plugin.studies.evaluation import evaluate as evaluate

_EXPORTS = {
    "api": "group load_faces load_tracks select",
    "errors": "BoundExceeded BudgetSpent InputError MissingAnswer NoFace NotReady OwcaError "
    "ProviderError StoreError Throttled TryAgain UsageError",
    "face": "Face Track",
    "gating.gate": "Gate",
    "grouping.grouper": "Grouper",
    "oracle.oracle": "Oracle",
    "output.copies": "copy_to",
    "output.report": "write_report",
    "plugins.contracts": "Comparer Detection Detector Embedder Option Thresholds",
    "plugins.functions": "compares_many",
    "plugins.hooks": "hookimpl",
    "selection.selector": "Selector",
    "studies.calibration": "calibrate",
    "studies.evaluation": "evaluate",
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
