"""The graph as TensorBoard's Graphs tab reads it."""

from __future__ import annotations

import io
import os
import re
import time
from typing import Any

from summarize.process.files import write_whole
from summarize.records.paths import UniqueNames
from summarize.records.units import printable, shapes_text
from summarize.render.cells import macs_text
from summarize.view import View

try:
    from tensorboard.compat import tf
    from tensorboard.compat.proto import event_pb2, graph_pb2
    from tensorboard.summary.writer.record_writer import RecordWriter
except ImportError as error:
    raise ImportError("to_tensorboard needs TensorBoard: run `pip install tensorboard`") from error


def write_graph(view: View, destination: Any) -> None:
    event = event_pb2.Event(wall_time=time.time(), graph_def=_graph_def(view).SerializeToString())
    if isinstance(destination, (str, os.PathLike)):
        _write_event(event, destination)
    elif hasattr(destination, "_get_file_writer"):
        destination._get_file_writer().add_event(event)
        destination.flush()
    else:
        raise TypeError(f"pass a folder or a SummaryWriter, not {type(destination).__name__}")


def _write_event(event: Any, folder: str | os.PathLike[str]) -> None:
    """Write an event file. TensorBoard's own writer has a thread, in which errors would be lost."""
    content = io.BytesIO()
    for record in event_pb2.Event(wall_time=event.wall_time, file_version="brain.Event:2"), event:
        RecordWriter(content).write(record.SerializeToString())
    name = f"events.out.tfevents.{int(event.wall_time):010}.{os.urandom(4).hex()}.summarize"
    if "://" in os.fspath(folder):  # a bucket, in which an upload is whole by itself
        with tf.io.gfile.GFile(os.path.join(folder, name), "wb") as file:
            file.write(content.getvalue())
    else:
        os.makedirs(folder, exist_ok=True)
        write_whole(os.path.join(folder, name), content.getvalue())


def _graph_def(view: View) -> Any:
    """Build the graph unfolded and fully open. TensorBoard closes modules itself, by name."""
    view = view.fully_open(unfolded=True)
    graph = graph_pb2.GraphDef()
    graph.versions.producer = 22
    names: list[str] = []
    taken = UniqueNames()
    for index, row in enumerate(view.rows):
        item = row.item
        # A slash, a colon and a caret have meanings of their own in a name.
        label = re.sub(r"[/:^\s]", "_", printable(item.label))
        scoped = label if row.parent is None else f"{names[row.parent]}/{label}"
        names.append(taken.take(scoped).replace(":", "#"))
        if row.is_vertex or not (view.dataflow.nodes or row.is_open):
            kind = item.node.type if item.node else item.type
            node = graph.node.add(name=names[index], op=printable(kind or item.kind))
            node.input.extend(names[source] for source in view.sources_of.get(index, ()))
            for output in item.outputs:
                dims = node.attr["_output_shapes"].list.shape.add().dim
                for size in output.shape:
                    dims.add(size=size)
            facts = {
                "settings": item.settings,
                "axes": shapes_text(item.outputs, 8) if view.graph.axes else "",
                "parameters": item.params,
                "MACs": item.macs if item.exact and not item.guessed else macs_text(item),
                "marks": ", ".join(map(str, row.tags)),
            }
            for key, value in facts.items():
                if value:
                    node.attr[key].s = printable(str(value)).encode()
    return graph
