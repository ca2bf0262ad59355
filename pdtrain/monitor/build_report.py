"""A job's report, from its directory and its processes. It asks no node, so none can hold it up.

`status.json` says what the master last knew. A master cannot report its own death, so each state
in there is checked against the file's age and, on this host, against the processes.
"""

import math
import statistics
import time

from msgspec.structs import replace

from pdtrain.control.jobs import copy_notice, has_processes
from pdtrain.core.builtin.metrics import nested_by_label
from pdtrain.core.stream import StreamFigures
from pdtrain.job.directory import JobDir
from pdtrain.job.learning_curve import read_tail
from pdtrain.job.recipe import read_recipe
from pdtrain.job.result import EXIT_STATUS, read_result
from pdtrain.job.run.liveness import last_sign_of_life
from pdtrain.job.status import NodeStatus, Status, read_status
from pdtrain.launch.nodes import wanted_nodes
from pdtrain.monitor.findings import FROZEN_SECONDS, findings
from pdtrain.monitor.report import Finding, JobReport, JobState, NodeReport, NodeState, Waiting
from pdtrain.recipe.schema import Recipe
from pdtrain.telemetry.identity import is_alive, is_stopped, node_name

_TREND_POINTS = 16


def build_report(job: JobDir) -> JobReport:
    recipe, is_active = read_recipe(job), has_processes(job)
    # In this order, a job that ends meanwhile is not taken for one that has crashed.
    result, status = read_result(job), read_status(job)
    age = max(0.0, time.time() - last_sign_of_life(job))
    state: JobState
    is_current = False  # whether the status is that of a live master
    if result:
        state = result.state
    elif not is_active:
        has_begun = status.state not in EXIT_STATUS if status else job.log("master").exists()
        state = "crashed" if has_begun else "prepared"
    elif status is None:
        state = "starting"
    else:
        corrected = _state_if_stale(status, age)
        state, is_current = corrected or status.state, corrected is None
    points = [point for point in read_tail(job.metrics) if point.event in ("train", "end")]
    progressive = [point.progressive for point in points if point.progressive]
    main_metric = recipe.target.kind.metrics[0]
    report = JobReport(
        name=recipe.job.name or job.path.name,
        path=str(job.path),
        state=state,
        mode=recipe.train.mode,
        timed=recipe.timers.enabled,
        epochs=recipe.train.epochs,
        loss_trend=_trend([point.loss for point in points]),
        progressive_trend=_trend([each["recent"].get(main_metric) for each in progressive]),
        stream=StreamFigures() if recipe.data.follow else None,
    )
    if status:
        report = _with_status(report, status, age, is_current)
    if result:
        done = min(1.0, result.examples / (report.total_examples or math.inf))
        done = report.progress if report.total_is_estimate else done
        report = replace(
            report,
            error=result.error,
            step=result.steps,
            examples=result.examples,
            progress=1.0 if result.state == "finished" else done,
            examples_per_s=result.examples_per_s,
            train_seconds=result.train_seconds,
            eval=result.eval,
            progressive=result.progressive,
            recoveries=result.recoveries,
            bad_rows=result.bad_rows,
        )
    elif state == "crashed" and (notice := copy_notice(job)):
        # The processes in its status are the original's.
        return replace(report, nodes=(), findings=(Finding("crashed", None, notice),))
    report = replace(report, nodes=_with_expected(report.nodes, recipe))
    return replace(report, findings=findings(report, recipe.train.early_stopping.patience > 0))


def _state_if_stale(status: Status, age: float) -> JobState | None:
    """For a job with processes and no result: return its state, if the status cannot be right."""
    master = next((node.identity for node in status.nodes if node.identity.role == "master"), None)
    is_process_alive = is_alive(master) if master else None
    if status.state in EXIT_STATUS:  # the result is about to be written, or the job resumes
        return "stopping" if is_process_alive is not False and age < FROZEN_SECONDS else "starting"
    if is_process_alive is False:
        return "recovering"
    if age >= FROZEN_SECONDS or (master and is_stopped(master)):
        return "unresponsive"
    return None


def _with_status(report: JobReport, status: Status, age: float, is_current: bool) -> JobReport:
    holders = {lane: node.identity.name for node in status.nodes for lane in node.lanes}
    nodes = []
    for node in status.nodes:
        identity, vitals = node.identity, node.vitals
        state, waiting = _node_state(node, report.state, is_current), None
        if (
            (wait := vitals.wait)
            and is_current
            and (state == "running" or (wait.file and state in ("starting", "loading", "spare")))
        ):
            others = wait.awaited(holders)
            since = status.time - node.silent_s - wait.seconds
            waiting = Waiting(
                wait.what, tuple(others), round(wait.seconds, 3), round(since, 3), wait.file
            )
        nodes.append(
            NodeReport(
                name=identity.name,
                role=identity.role,
                host=identity.host,
                pid=identity.pid,
                state=state,
                restarts=node.restarts,
                lanes=node.lanes,
                machine=identity.machine,
                cores=identity.cores,
                silent_s=round(age, 2) if identity.role == "master" else node.silent_s,
                uptime_s=round(vitals.uptime_s, 3),
                cpu_s=vitals.cpu_s,
                memory_bytes=vitals.memory_bytes,
                bytes_in=vitals.bytes_in,
                bytes_out=vitals.bytes_out,
                requests=vitals.requests,
                staleness=vitals.staleness,
                waiting=waiting,
                tables=vitals.tables,
                usage=vitals.usage,
                recent_usage=vitals.recent_usage,
                timers=vitals.timers,
                recent_timers=vitals.recent_timers,
            )
        )
    return replace(
        report,
        age_s=round(age, 2),
        waiting_for=status.waiting_for if is_current else "",
        evaluating=status.evaluating and is_current,
        epoch=status.epoch,
        step=status.step,
        examples=status.examples,
        total_examples=None if status.stream else status.total_examples,
        total_is_estimate=status.covered is not None,
        progress=status.progress,
        eta_s=status.eta_s if is_current else None,
        examples_per_s=status.examples_per_s if is_current else 0.0,
        train_seconds=status.train_seconds,
        loss=status.loss,
        eval=nested_by_label(status.history[-1].metrics if status.history else {}) or None,
        history=status.history,
        progressive=status.progressive,
        lag=status.lag,
        stream=status.stream,
        warnings=status.warnings,
        checkpoint=status.checkpoint,
        checkpoint_step=status.checkpoint_step,
        saving=status.saving if is_current else None,
        recoveries=status.recoveries,
        bad_rows=status.bad_rows,
        prometheus=status.prometheus if is_current else None,
        notices=status.notices,
        nodes=tuple(nodes),
    )


def _node_state(node: NodeStatus, job: JobState, is_current: bool) -> NodeState:
    if job in EXIT_STATUS or node.state == "exited":
        return "exited"
    is_process_alive = is_alive(node.identity)
    if is_process_alive is False or (job == "crashed" and node.identity.role == "master"):
        return "dead"
    if not is_current:
        return "frozen" if node.identity.role == "master" else "unknown"
    if node.silent_s >= FROZEN_SECONDS and (is_process_alive or node.state != "lost"):
        return "frozen"
    return node.state


def _with_expected(nodes: tuple[NodeReport, ...], recipe: Recipe) -> tuple[NodeReport, ...]:
    expected = [NodeReport(name=node_name(*node), role=node[0]) for node in wanted_nodes(recipe)]
    by_name = {node.name: node for node in (*expected, *nodes)}
    return tuple(sorted(by_name.values(), key=lambda node: (node.role, len(node.name), node.name)))


def _trend(series: list[float | None]) -> tuple[float, ...]:
    values = [value for value in series if value is not None]
    count = min(len(values), _TREND_POINTS)
    parts = (
        values[len(values) * n // count : len(values) * (n + 1) // count] for n in range(count)
    )
    return tuple(round(statistics.fmean(part), 6) for part in parts)
