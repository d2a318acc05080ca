"""See what a PyTorch model really is: shapes, dataflow, parameters, MACs and memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from summarize.analysis.autograd import autograd_graph
    from summarize.analysis.comparison import diff
    from summarize.analysis.memory import max_batch, training_memory
    from summarize.analysis.scanning import scan
    from summarize.api import summary
    from summarize.capture.macs import register_macs
    from summarize.errors import ForwardError
    from summarize.graph import TensorInfo
    from summarize.result import Summary, load

__version__ = "0.1.0"
__all__ = [
    "ForwardError",
    "Summary",
    "TensorInfo",
    "autograd_graph",
    "diff",
    "load",
    "max_batch",
    "register_macs",
    "scan",
    "summary",
    "training_memory",
]

# Names are imported on first use, so that `load`, `diff` and `--help` work without torch.
_HOMES = {
    "ForwardError": "errors",
    "Summary": "result",
    "TensorInfo": "graph",
    "autograd_graph": "analysis.autograd",
    "diff": "analysis.comparison",
    "load": "result",
    "max_batch": "analysis.memory",
    "register_macs": "capture.macs",
    "scan": "analysis.scanning",
    "summary": "api",
    "training_memory": "analysis.memory",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
