"""`pdtrain serve --follow` on a stream whose model has 10 M rows, and which saves every second.

    python benchmarks/serve.py [WORK_DIR [KEYS]]

All the while a file of 2,000 rows arrives every half second. Each holds an id of its own, and
counts as served once the server tells that id from an unseen one, which is asked 50 times a second.

1. Large files, which each change a tenth of the model, come among the small ones, until the job has
   saved a full checkpoint.
2. Requests come as fast as they are answered. The job, the worker and this client share all cores.
3. The same, but the worker and this client have one core, and the job and its feed the others.
"""

import contextlib
import itertools
import json
import os
import selectors
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
from capacity import SLOTS, all_new_keys
from harness import PDTRAIN, Figures, launching, running, until, workload

from pdtrain.checkpoint.reader import open_checkpoint
from pdtrain.data.formats.column_names import CRITEO, CRITEO_DENSE, CRITEO_SPARSE
from pdtrain.job.catalog import read_catalog
from pdtrain.job.directory import JobDir
from pdtrain.job.status import read_status

KEYS = 10_000_000
FILE_ROWS, FILE_SECONDS = 2000, 0.5
BURST_SHARE = 0.1  # of the model's rows, which one file changes
CANDIDATES, PHASE_SECONDS, CONNECTIONS = 500, 8, 8
ITEM_COLUMNS = CRITEO_SPARSE[13:]  # the others are the user's and the context's


def row_of(line: str) -> dict[str, object]:
    cells = dict(zip(CRITEO, line.rstrip("\n").split("\t"), strict=True))
    numbers = {name: int(cells[name]) if cells[name] else None for name in CRITEO_DENSE}
    return numbers | {name: cells[name] for name in CRITEO_SPARSE}


def request(**fields: object) -> bytes:
    body = json.dumps(fields).encode()
    return b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)


class Connection:
    """A client that takes little of the machine. An answer ends with its only closing brace."""

    failures = 0

    def __init__(self, port: int) -> None:
        self.socket, self._received = socket.create_connection(("127.0.0.1", port)), b""

    def receive(self) -> bytes | None:
        if not (more := self.socket.recv(1 << 16)):
            raise ConnectionError("the server has closed a connection")
        self._received += more
        if not more.endswith(b"}"):
            return None
        answer, self._received = self._received, b""
        Connection.failures += not answer.startswith(b"HTTP/1.1 200")
        return answer.partition(b"\r\n\r\n")[2]

    def ask(self, content: bytes) -> bytes:
        self.socket.sendall(content)
        while (answer := self.receive()) is None:
            pass
        return answer


class Feed:
    """Adds files on a thread, and times each until its id is served."""

    def __init__(self, folder: Path, lines: list[str], port: int) -> None:
        self._folder, self.lines, self._connection = folder, lines, Connection(port)
        self.port, self._row, self._numbers = port, row_of(lines[0]), itertools.count()
        self._waiting: dict[str, float] = {}
        self.delays: list[float] = []
        self.burst: list[str] = []  # lines for the next file
        self.cores = sorted(os.sched_getaffinity(0))

    @contextlib.contextmanager
    def feeding(self) -> Iterator[None]:
        stopped = threading.Event()
        thread = threading.Thread(target=self._feed, args=[stopped])
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()
        until(self._look)

    def _feed(self, stopped: threading.Event) -> None:
        os.sched_setaffinity(0, self.cores)
        due = time.monotonic()
        while not stopped.wait(0.02):
            if time.monotonic() >= due:
                self._add_file()
                due += FILE_SECONDS
            self._look()

    def _add_file(self) -> None:
        number, burst, self.burst = next(self._numbers), self.burst, []
        start = number * FILE_ROWS % (len(self.lines) - FILE_ROWS)
        last = self.lines[0].split("\t")
        last[CRITEO.index("C1")] = marker = f"file{number}"
        draft = self._folder.with_name("draft")
        draft.write_text("".join([*burst, *self.lines[start : start + FILE_ROWS], "\t".join(last)]))
        draft.rename(self._folder / f"c-{number:06d}.tsv")
        self._waiting[marker] = time.monotonic()

    def _look(self) -> bool:
        markers = list(self._waiting)
        asking = request(columns={"C1": ["unseen", *markers]}, shared=self._without("C1"))
        unseen, *predictions = json.loads(self._connection.ask(asking))["predictions"]
        for marker, prediction in zip(markers, predictions, strict=True):
            if prediction != unseen:
                self.delays.append(time.monotonic() - self._waiting.pop(marker))
        return not self._waiting

    def _without(self, column: str) -> dict[str, object]:
        return {name: value for name, value in self._row.items() if name != column}


def one_row(port: int, server: psutil.Process, rows: list[dict[str, object]]) -> Figures:
    requests, count = itertools.cycle([request(rows=[row]) for row in rows]), 0
    with selectors.DefaultSelector() as selector:
        for connection in [Connection(port) for _ in range(CONNECTIONS)]:
            selector.register(connection.socket, selectors.EVENT_READ, connection)
            connection.socket.sendall(next(requests))
        began, cpu = time.monotonic(), sum(server.cpu_times()[:2])
        while (seconds := time.monotonic() - began) < PHASE_SECONDS:
            for key, _ in selector.select():
                if key.data.receive() is not None:
                    count += 1
                    key.data.socket.sendall(next(requests))
    cpu = sum(server.cpu_times()[:2]) - cpu
    return {"requests_per_s": count / seconds, "cpu_us": 1e6 * cpu / count}


def candidate_requests(rows: list[dict[str, object]]) -> dict[str, list[bytes]]:
    forms: dict[str, list[bytes]] = {"columns": [], "rows": [], "rows, nothing shared": []}
    for start in range(0, len(rows), CANDIDATES):
        some = rows[start : start + CANDIDATES]
        shared = {name: value for name, value in some[0].items() if name not in ITEM_COLUMNS}
        columns = {name: [row[name] for row in some] for name in ITEM_COLUMNS}
        items = [{name: row[name] for name in ITEM_COLUMNS} for row in some]
        forms["columns"].append(request(columns=columns, shared=shared))
        forms["rows"].append(request(rows=items, shared=shared))
        forms["rows, nothing shared"].append(request(rows=some))
    return forms


def one_at_a_time(port: int, server: psutil.Process, requests: list[bytes]) -> Figures:
    connection, times, cpu = Connection(port), [time.monotonic()], sum(server.cpu_times()[:2])
    while times[-1] - times[0] < PHASE_SECONDS:
        connection.ask(requests[len(times) % len(requests)])
        times.append(time.monotonic())
    median, p99 = 1000 * np.percentile(np.diff(times), [50, 99])
    cpu = sum(server.cpu_times()[:2]) - cpu
    return {"median_ms": median, "p99_ms": p99, "cpu_ms": 1000 * cpu / (len(times) - 1)}


def newest_full(job: JobDir) -> int:
    return max(each.number for each in read_catalog(job).entries.values() if not each.is_delta)


def through_a_burst(server: psutil.Process, feed: Feed, burst: list[str]) -> Figures:
    """Feed one large file among small ones, and wait until all are served."""
    before, served = server.memory_info().rss, len(feed.delays)
    Path(f"/proc/{server.pid}/clear_refs").write_text("5")  # forgets the peak
    feed.burst = burst
    with feed.feeding():
        until(lambda: len(feed.delays) > served + 6)
    status = Path(f"/proc/{server.pid}/status").read_text()
    peak = 1024 * int(status.partition("VmHWM:")[2].split()[0])
    return {"extra_memory_share": peak / before - 1, "longest_delay_s": max(feed.delays[served:])}


def through_a_full_checkpoint(
    job: JobDir, server: psutil.Process, feed: Feed, burst: list[str]
) -> Figures:
    deltas, fulls = [], []
    while not (deltas and fulls):
        before, figures = newest_full(job), through_a_burst(server, feed, burst)
        (deltas if newest_full(job) == before else fulls).append(figures)
    return {
        kind: {name: max(each[name] for each in bursts) for name in bursts[0]}
        for kind, bursts in {"large deltas": deltas, "full checkpoint": fulls}.items()
    }


def under_load(server: psutil.Process, feed: Feed, forms: list[str]) -> Figures:
    rows, served = list(map(row_of, feed.lines[-20 * CANDIDATES :])), len(feed.delays)
    requests = candidate_requests(rows)
    with feed.feeding():
        figures = {"one row": one_row(feed.port, server, rows)}
        figures |= {form: one_at_a_time(feed.port, server, requests[form]) for form in forms}
    delays = feed.delays[served:]
    return figures | {"median_delay_s": float(np.median(delays)), "longest_delay_s": max(delays)}


def confine(pids: list[int], cores: list[int]) -> None:
    for thread in (thread for pid in pids for thread in psutil.Process(pid).threads()):
        with contextlib.suppress(ProcessLookupError):  # a save's thread has just ended
            os.sched_setaffinity(thread.id, cores)


def measure(job: JobDir, server: psutil.Process, feed: Feed, burst: list[str]) -> Figures:
    figures = {"resident_mb": server.memory_info().rss >> 20}
    figures |= through_a_full_checkpoint(job, server, feed, burst)
    figures["shared cores"] = under_load(server, feed, ["columns", "rows"])
    cores, feed.cores = feed.cores, feed.cores[1:]
    confine([node.identity.pid for node in read_status(job).nodes], feed.cores)
    confine([server.pid, os.getpid()], cores[:1])
    try:
        figures["own core"] = under_load(server, feed, ["columns", "rows", "rows, nothing shared"])
    finally:
        confine([os.getpid()], cores)
    return figures | {"failures": Connection.failures}


def run(work: Path, keys: int = KEYS) -> Figures:
    incoming, distinct = work / "incoming", all_new_keys(work, keys) / "train"
    with open(min((workload(work) / "train").iterdir())) as file:
        lines = list(itertools.islice(file, 250_000))
    with open(distinct) as file:
        burst = list(itertools.islice(file, int(BURST_SHARE * keys / SLOTS)))
    shutil.rmtree(incoming, ignore_errors=True)
    incoming.mkdir()
    (incoming / "a.tsv").write_text("".join(lines))
    os.link(distinct, incoming / "b.tsv")
    settings = {"data__train": str(incoming), "data__eval": [], "data__follow": True}
    settings |= {"data__settle": "0s", "checkpoint__every": "1s"}  # files are renamed into place
    command, job = launching(work, work, tables__features__embedx_threshold=0, **settings)
    examples = len(lines) + keys // SLOTS
    serving = [*PDTRAIN, "serve", str(job.path), "--follow", "--port=0"]
    with running(command, stderr=subprocess.DEVNULL):
        until(lambda: job.exists() and read_catalog(job).head_counts[1] >= examples)
        began = time.monotonic()
        with (
            open(work / "serve.log", "w") as log,
            subprocess.Popen(
                serving, stdout=subprocess.PIPE, stderr=log, text=True, start_new_session=True
            ) as server,
        ):
            try:
                port = int(server.stdout.readline().rpartition(":")[2])
                figures = {"start_s": time.monotonic() - began}
                figures["rows_in_table"] = open_checkpoint(job.path).manifest.tables["features"]
                feed = Feed(incoming, lines, port)
                return figures | measure(job, psutil.Process(server.pid), feed, burst)
            finally:
                server.kill()


if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else tempfile.mkdtemp())
    print(json.dumps(run(folder, *map(int, sys.argv[2:])), indent=2))
