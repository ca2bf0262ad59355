"""What is wrong with a job, or what limits it, in plain words and with what to change."""

import collections
import time
from collections.abc import Iterator
from statistics import fmean

from pdtrain.job.learning_curve import falling_metric
from pdtrain.monitor.report import Finding, JobReport, NodeReport, Waiting, abbreviate
from pdtrain.monitor.slow_nodes import slow_nodes
from pdtrain.monitor.timings import NodeTimings

FROZEN_SECONDS = 2.5  # five heartbeats
_STALLED_SECONDS = 2.0
_LEAST_TRAINING_SECONDS = 0.2
_BEHIND_SECONDS = 10.0  # a stream with less lag has no need to be faster


def findings(report: JobReport, stops_early: bool = False) -> tuple[Finding, ...]:
    """Return the most urgent first."""
    faults = [*_missing(report), *_stall(report)]
    all_timings = [
        timings
        for node in report.nodes
        if node.role != "master" and (report.is_over or node.state == "running")
        if (timings := NodeTimings(node, *node.measurements(report.is_over))).usage.seconds
    ]
    faults += slow_nodes(all_timings, report.mode)
    # While a node is slow or missing, the others' timers say only that.
    keeps_up = report.stream and not (report.lag and report.lag.seconds >= _BEHIND_SECONDS)
    limits = [] if faults or keeps_up else [*_uneven_lanes(report), *_bottleneck(all_timings)]
    falling = None if stops_early else falling_metric(report.history)
    quality = [Finding("falling_metric", None, falling.text)] if falling else []
    if report.state == "failed":  # its error is what matters, and its timers may be of one step
        return (*faults, *quality)
    return (*faults, *quality, *limits, *_oversubscribed(report))


def _missing(report: JobReport) -> Iterator[Finding]:
    if report.state == "crashed":
        start = f"step {report.checkpoint_step:,}" if report.checkpoint_step else "the start"
        text = (
            "the job's processes are gone and it has no result. `pdtrain logs` shows their last "
            f"lines; the same `pdtrain launch` resumes it from {start}"
        )
        yield Finding("crashed", None, text)
        return
    for node in report.nodes:
        where = f"{node.name} (pid {node.pid} on {node.host})"
        if node.state == "frozen":
            blind = " The other nodes' figures are that old too." if node.role == "master" else ""
            text = (
                f"{where} is frozen or cut off: nothing has come from it for {node.silent_s:.1f} s."
                f"{blind} Continue it or kill it; it counts as dead after cluster.failure_timeout"
            )
            yield Finding("slow_node", node.name, text, "frozen")
        elif node.state in ("dead", "lost"):
            text = (
                f"{where} is gone. See `pdtrain logs --node {node.name}`, and start it again "
                "unless the launcher does"
            )
            yield Finding("lost_node", node.name, text)


def _stall(report: JobReport) -> Iterator[Finding]:
    """Say who waits for whom. The node of the finding is one that is awaited and does not wait."""
    reads = [
        (node, wait)
        for node in report.nodes
        if (wait := node.waiting) and wait.file and wait.seconds >= _STALLED_SECONDS
    ]
    for node, wait in reads[:4]:
        text = (
            f"{node.name} waits for {wait.what} since {_clock_time(wait.since)} "
            f"({wait.seconds:.0f} s). Check that file, and its storage on {node.host}"
        )
        yield Finding("stalled", node.name, text, "read")
    if reads:  # it is why the others wait
        return
    if report.stream and report.stream.fault and not report.is_over:
        text = f"the stream cannot look for new input, and keeps trying: {report.stream.fault}"
        yield Finding("stalled", "master", text, "read")
    if report.waiting_for:
        absent = [node.name for node in report.nodes if node.state == "absent"]
        joined = f"; not yet joined: {abbreviate(absent)}" if absent else ""
        yield Finding("stalled", None, f"the job waits for {report.waiting_for}{joined}")
    groups: dict[tuple[str, tuple[str, ...]], dict[str, Waiting]] = collections.defaultdict(dict)
    for node in report.nodes:
        if (wait := node.waiting) and wait.seconds >= _STALLED_SECONDS:
            groups[wait.what, wait.nodes][node.name] = wait
    if not groups:
        return
    waiters = {node.name for node in report.nodes if node.waiting}
    blockers = list(dict.fromkeys(n for _, names in groups for n in names if n not in waiters))
    sentences = []
    for (what, names), waits in list(groups.items())[:4]:
        wait = max(waits.values(), key=lambda each: each.seconds)
        since = _clock_time(wait.since)
        sentences.append(
            f"{abbreviate(list(waits))} {'waits' if len(waits) == 1 else 'wait'} for {what}"
            f"{f' from {abbreviate(names)}' if names else ''} since {since} ({wait.seconds:.0f} s)"
        )
    if blockers:
        sentences.append(f"look at {abbreviate(blockers)}: `pdtrain logs --node {blockers[0]}`")
    yield Finding("stalled", next(iter(blockers), None), "; ".join(sentences))


def _clock_time(unix_time: float) -> str:
    return time.strftime("%H:%M:%S", time.localtime(unix_time))


def _uneven_lanes(report: JobReport) -> Iterator[Finding]:
    holders = [node for node in report.nodes if node.lanes]
    counts = [len(node.lanes) for node in holders]
    if report.mode == "sync" and counts and max(counts) >= 1.5 * min(counts):
        name = holders[counts.index(max(counts))].name
        text = (
            f"{name} carries {max(counts)} lanes and another trainer {min(counts)}, which waits "
            f"for it in every step. Scale to a number of trainers that divides {sum(counts)}"
        )
        yield Finding("uneven_lanes", name, text)


def _bottleneck(all_timings: list[NodeTimings]) -> Iterator[Finding]:
    """Name the largest part of the trainers' steps."""
    trainers = [each for each in all_timings if each.node.role == "trainer" and each.batches]
    parts = [("read",), ("forward", "backward"), ("send", "wait/pservers")]
    seconds = [sum(each.seconds(*names) for each in trainers) for names in parts]
    if sum(seconds) <= _LEAST_TRAINING_SECONDS * len(trainers):
        return
    read, compute, exchange = (each / sum(seconds) for each in seconds)
    pservers = [each for each in all_timings if each.node.role == "pserver"]
    busy = max((each.work for each in pservers), default=0.0) * len(trainers) / sum(seconds)
    if read >= max(compute, exchange):
        text = (
            f"the job is bound by input: trainers spend {read:.0%} of a step reading. Put the data "
            "on a faster disk, leave out columns that the model does not need, or use more trainers"
        )
        yield Finding("input_bound", None, text)
    elif compute >= exchange:
        text = (
            f"the job is bound by compute: trainers spend {compute:.0%} of a step in forward and "
            "backward. Use more trainers on more cores, or a smaller model (see --layers)"
        )
        yield Finding("compute_bound", None, text)
    elif busy >= exchange / 2:
        text = (
            f"the job is bound by the pservers: trainers spend {exchange:.0%} of a step on them, "
            f"and the busiest is at work {min(busy, 1):.0%} of the time. Add pservers on more "
            "cores (`pdtrain scale --pservers`), or raise train.batch_size"
        )
        yield Finding("pserver_bound", None, text)
    elif fmean(each.queued for each in all_timings) < 0.1:  # or else it is cores that they wait for
        text = (
            f"the job is bound by round trips: trainers spend {exchange:.0%} of a step on the "
            f"pservers, which are at work only {busy:.0%} of the time. Raise train.batch_size, set "
            'cluster.wire = "fp16", or try train.mode = "geo"'
        )
        yield Finding("network_bound", None, text)


def _oversubscribed(report: JobReport) -> Iterator[Finding]:
    machines: dict[str | None, list[NodeReport]] = collections.defaultdict(list)
    for node in report.nodes:
        is_active = node.state in ("loading", "running", "frozen")
        if node.role != "master" and node.cores and (report.is_over or is_active):
            machines[node.machine].append(node)
    crowded = []
    for nodes in machines.values():
        cores = max(node.cores or 0 for node in nodes)
        usages = [node.measurements(report.is_over)[1] for node in nodes]
        queued = fmean(each.queued_s / each.seconds if each.seconds else 0.0 for each in usages)
        # Nodes that are each pinned to cores of their own see few cores, and do not queue.
        is_measured = any(each.running_s for each in usages)
        if (len(nodes) > cores and (queued >= 0.02 or not is_measured)) or queued >= 0.25:
            crowded.append((queued, str(nodes[0].host), len(nodes), cores))
    if crowded:
        queued, host, count, cores = max(crowded)
        nodes_share = f"{count} nodes share" if count > 1 else "1 node shares"
        who = "" if count > cores else " with other programs"
        cost = f", and queue for one {queued:.0%} of the time" if queued else ""
        others = f" ({len(crowded) - 1} other hosts are as crowded)" if crowded[1:] else ""
        text = (
            f"more processes than cores: {nodes_share} the {cores} core{'s' * (cores > 1)} of "
            f"{host}{who}{cost}{others}. Run fewer processes there, or add hosts"
        )
        yield Finding("oversubscribed", None, text)
