"""See what a PyTorch model really is: shapes, dataflow, parameters, MACs and memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from summarize.api.old_pickles import answer_to_old_names
from summarize.process.interpreter import headroom

if TYPE_CHECKING:
    from summarize.api.annotate import annotate
    from summarize.api.autograd import autograd_graph
    from summarize.api.check import check
    from summarize.api.compare import compare
    from summarize.api.diff import diff
    from summarize.api.errors import ForwardError
    from summarize.api.memory import max_batch, training_memory
    from summarize.api.result import Summary, load
    from summarize.api.scan import Scan, scan
    from summarize.api.summary import summary
    from summarize.api.targets import build
    from summarize.api.trace import trace
    from summarize.engine.operators.macs import register_macs
    from summarize.records.findings import Finding
    from summarize.records.formulas import Formula
    from summarize.records.graph import Node, TensorInfo
    from summarize.records.totals import ModuleSummary
    from summarize.render.reports.annotations import Annotations
    from summarize.render.reports.changes import Diff
    from summarize.render.reports.comparison import Comparison
    from summarize.render.reports.findings import CheckReport
    from summarize.render.reports.memory import MemoryReport

__version__ = "0.2.0"
__all__ = [
    "Annotations",
    "CheckReport",
    "Comparison",
    "Diff",
    "Finding",
    "Formula",
    "ForwardError",
    "MemoryReport",
    "ModuleSummary",
    "Node",
    "Scan",
    "Summary",
    "TensorInfo",
    "annotate",
    "autograd_graph",
    "build",
    "check",
    "compare",
    "diff",
    "load",
    "max_batch",
    "register_macs",
    "scan",
    "summary",
    "trace",
    "training_memory",
]

# Names are imported on first use, so that `load`, `diff` and `--help` work without torch.
_HOMES = {
    "Annotations": "render.reports.annotations",
    "CheckReport": "render.reports.findings",
    "Comparison": "render.reports.comparison",
    "Diff": "render.reports.changes",
    "Finding": "records.findings",
    "Formula": "records.formulas",
    "ForwardError": "api.errors",
    "MemoryReport": "render.reports.memory",
    "ModuleSummary": "records.totals",
    "Node": "records.graph",
    "Scan": "api.scan",
    "Summary": "api.result",
    "TensorInfo": "records.graph",
    "annotate": "api.annotate",
    "autograd_graph": "api.autograd",
    "build": "api.targets",
    "check": "api.check",
    "compare": "api.compare",
    "diff": "api.diff",
    "load": "api.result",
    "max_batch": "api.memory",
    "register_macs": "engine.operators.macs",
    "scan": "api.scan",
    "summary": "api.summary",
    "trace": "api.trace",
    "training_memory": "api.memory",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with headroom:  # or the classes that we define would set the cycle collector off
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


answer_to_old_names()
