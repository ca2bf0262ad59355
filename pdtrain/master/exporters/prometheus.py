"""The master's latest status as a Prometheus endpoint."""

from collections.abc import Callable, Iterator
from typing import Any

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import SummaryMetricFamily as Summary

from pdtrain.core.builtin.metrics import split_metric
from pdtrain.core.stream import Lag, StreamFigures, progressive_parts
from pdtrain.job.status import NodeStatus, Status

# A rollback takes steps and examples back, so they are no counters.
_JOB: list[tuple[Any, str, str, Callable[[Status], float | None]]] = [
    (Gauge, "step", "Steps that the model holds.", lambda s: s.step),
    (Gauge, "examples", "Examples that the model holds.", lambda s: s.examples),
    (Gauge, "epoch", "The current epoch, from 1.", lambda s: s.epoch),
    (Gauge, "progress_ratio", "The share of all examples.", lambda s: s.progress),
    (Gauge, "examples_per_second", "Recent throughput.", lambda s: s.examples_per_s),
    (Gauge, "loss", "Recent training loss.", lambda s: s.loss),
    (Gauge, "checkpoint_step", "The head checkpoint's step.", lambda s: s.checkpoint_step),
    (Gauge, "bad_rows", "Rows that could not be read.", lambda s: s.bad_rows),
    (Counter, "recoveries", "Nodes that were lost or replaced.", lambda s: s.recoveries),
]
_NODE: list[tuple[Any, str, str, Callable[[NodeStatus], float | None]]] = [
    (
        Gauge,
        "up",
        "Whether its heartbeats reach the master.",
        lambda n: n.state not in ("lost", "exited"),
    ),
    (Gauge, "silent_seconds", "Since its last heartbeat.", lambda n: n.silent_s),
    (Gauge, "memory_bytes", "Resident memory.", lambda n: n.vitals.memory_bytes),
    (Gauge, "staleness", "Mean updates between a pull and its push.", lambda n: n.vitals.staleness),
    (Counter, "restarts", "Restarts in this run.", lambda n: n.restarts),
    (Counter, "cpu_seconds", "CPU time.", lambda n: n.vitals.cpu_s),
    (Counter, "queued_seconds", "Time queued for a core.", lambda n: n.vitals.usage.queued_s),
    (Gauge, "paused_seconds", "Time that it stood still.", lambda n: n.vitals.usage.paused_s),
    (Counter, "received_bytes", "Bytes in.", lambda n: n.vitals.bytes_in),
    (Counter, "sent_bytes", "Bytes out.", lambda n: n.vitals.bytes_out),
]


class Exporter:
    """The Prometheus endpoint. It serves from a thread of its own until the process ends."""

    def __init__(self, host: str, port: int, status: Status) -> None:
        self.status = status
        registry = CollectorRegistry()
        registry.register(self)
        server, _ = start_http_server(port, host, registry)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{server.server_port}/metrics"

    def collect(self) -> Iterator[Any]:
        status = self.status
        info = Gauge("pdtrain_job_info", "The job's name and state.", labels=["name", "state"])
        info.add_metric([status.name, status.state], 1)
        yield info
        for kind, name, text, figure in _JOB:
            yield kind(f"pdtrain_{name}", text, value=figure(status))
        scores = Gauge("pdtrain_eval", "The last epoch's evaluation.", labels=["metric"])
        by_label = Gauge("pdtrain_label_eval", "The same by label.", labels=["label", "metric"])
        for name, score in status.history[-1].metrics.items() if status.history else ():
            label, metric = split_metric(name)
            if score is not None and label is None:
                scores.add_metric([metric], score)
            elif score is not None:
                by_label.add_metric([label, metric], score)
        yield scores
        if by_label.samples:
            yield by_label
        if status.stream:
            yield from _stream_families(status, status.stream)
        yield from _node_families(status.nodes)


def _stream_families(status: Status, stream: StreamFigures) -> Iterator[Any]:
    text = "What was predicted for rows before they were learnt."
    scores = Gauge("pdtrain_progressive", text, labels=["metric", "rows"])
    for rows, metrics in progressive_parts(status.progressive):
        for name, score in metrics.items():
            scores.add_metric([name, rows], score)
    warnings = Gauge("pdtrain_data_warning", "Of recent rows.", labels=["kind", "column"])
    for warning in status.warnings:
        warnings.add_metric([warning.kind, warning.column or ""], 1)
    yield from (scores, warnings)
    lag = status.lag or Lag()
    yield Gauge("pdtrain_lag_rows", "Rows that wait to be learnt.", value=lag.rows)
    yield Gauge("pdtrain_lag_files", "Files that wait to be learnt.", value=lag.files)
    yield Gauge("pdtrain_lag_seconds", "How long the oldest has waited.", value=lag.seconds)
    yield Counter("pdtrain_late_files", "Files that came out of order.", value=stream.late_files)
    yield Counter("pdtrain_lost_messages", "Kafka's that were gone.", value=stream.lost_messages)


def _node_families(nodes: tuple[NodeStatus, ...]) -> Iterator[Any]:
    for kind, name, text, figure in _NODE:
        family = kind(f"pdtrain_node_{name}", text, labels=["node", "role"])
        for node in nodes:
            if (value := figure(node)) is not None:
                family.add_metric([node.identity.name, node.identity.role], value)
        yield family
    timers = Summary("pdtrain_timer_seconds", "A node's timers.", labels=["node", "role", "timer"])
    rows = Gauge("pdtrain_table_rows", "A table's rows on a pserver.", labels=["node", "table"])
    sizes = Gauge("pdtrain_table_bytes", "A table's bytes on a pserver.", labels=["node", "table"])
    for node in nodes:
        identity = node.identity
        for name, timer in node.vitals.timers.items():
            timers.add_metric([identity.name, identity.role, name], timer.count, timer.total_s)
        for name, table in node.vitals.tables.items():
            rows.add_metric([identity.name, name], table.rows)
            sizes.add_metric([identity.name, name], table.bytes)
    yield from (timers, rows, sizes)
