"""What comes to the ports of a running job, on loopback, neither stops it nor stays in memory."""

import contextlib
import random
import re
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from msgspec.structs import replace

from pdtrain.core.progress import Cursor, Progress
from pdtrain.job.directory import JobDir
from pdtrain.job.record import read_record
from pdtrain.job.run.announcement import read_announcement
from pdtrain.job.spec import read_spec
from pdtrain.node.startup import fingerprint
from pdtrain.protocol.frames import MAX_FRAME_BYTES, MalformedFrame, Packer, Packet, unpack
from pdtrain.protocol.messages import (
    Answer,
    Claim,
    Delete,
    EvalPull,
    Heartbeat,
    PserverState,
    Reply,
    Restore,
    Scale,
    StepRequest,
    TrainerState,
)
from pdtrain.recipe.load import load_recipe, to_tree
from pdtrain.telemetry.identity import new_identity
from pdtrain.transport.sockets import Transport
from tests.support.requirements import require
from tests.support.site import until
from tests.transport.peers import connected, frame, greeted, long_frame, pour

MIB = 1 << 20
HUGE = 2**63 - 1
LOOKUP = EvalPull(1, 1)

MALFORMED = {
    "nothing": b"",
    "garbage": random.Random(0).randbytes(1000),
    "a header longer than the frame": frame([LOOKUP, []], header_size=1 << 31),
    "an array longer than the frame": frame([LOOKUP, [["L", [1 << 40]]]], bytes(64)),
    "bytes left over": frame([LOOKUP, []], b"more"),
    "a negative length": frame([LOOKUP, [["b", [-1]]]], bytes(64)),
    "an empty array of a huge shape": frame([LOOKUP, [["L", [0, HUGE, HUGE]]]]),
    "endless dimensions": frame([LOOKUP, [["L", [HUGE] * 200_000]]]),
    "an array of objects": frame([LOOKUP, [["O", [1]]]], bytes(64)),
    "a list that lies about its length": frame(b"\x92\xdd\x7f\xff\xff\xff"),
    "deep nesting": frame(b"\x92\x81\xa1x" + b"\x91" * 100_000),
    "millions of empty values": frame([Restore(1, (), 0, {"x": [{}] * 8_000_000}, 0), []]),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_frame_is_refused(name):
    with pytest.raises(MalformedFrame):
        unpack(MALFORMED[name])


def test_a_header_may_be_large_for_its_strings():
    files = [f"/data/day={day}/part-{day * 1.5}.csv" * (day % 20) for day in range(50_000)]
    message = Restore(1 << 40, (), 0.5, {"train": files, "x": [-200, None, True, 70_000]}, 300)
    assert unpack(Packer().pack(message).data)[0] == message


def absurd_messages(job, generation):
    """Well-formed, and with the job's own fingerprint."""
    recipe = load_recipe(job.recipe)
    good = Heartbeat(
        identity=new_identity("pserver", 0),
        job=fingerprint(read_spec(job), recipe),
        serial=1,
        address="tcp://127.0.0.1:1",
        generation=generation,
    )
    trainer = replace(good, identity=new_identity("trainer", 0), address="")
    far = Progress(Cursor(HUGE, HUGE, HUGE), HUGE, HUGE)
    return [
        *(replace(good, identity=new_identity("pserver", n)) for n in (-1, HUGE)),
        replace(trainer, identity=new_identity("master", 0)),
        replace(good, identity=replace(good.identity, started=float("nan"))),
        replace(good, identity=replace(good.identity, host="h" * MIB)),
        replace(good, address="tcp://a b"),
        replace(good, state=PserverState((Progress(),) * 3)),
        replace(good, state=PserverState((far, far))),
        replace(trainer, state=PserverState()),
        replace(trainer, state=TrainerState(wants={HUGE: None})),
        Claim(1, generation, 0, HUGE),
        *(Claim(1, generation, lane, 1) for lane in (-1, HUGE)),
        StepRequest(HUGE, generation, 0, 1, -1, far, HUGE, True),
        EvalPull(HUGE, generation),
        Scale(-1, HUGE),
        Delete(-1),
        Restore(HUGE, (), float("nan"), {}, -1),
        Restore(999, (), 0.0, {"data": 1}, 0),
        Restore(999, (), 0.0, to_tree(recipe), 0),
        Answer(-1),
    ]


def peak_memory(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10


@pytest.mark.parametrize("security", ["curve", "plain"])
@pytest.mark.slow
def test_a_running_job_shrugs_off_what_comes_to_its_ports(site, security):
    require(sys.platform == "linux", "the guard reads Linux's figures of a connection")
    job = site.train(
        cluster__launcher="manual",
        cluster__security=security,
        cluster__pservers=1,
        cluster__failure_timeout="1m",
        train__epochs=10_000,
    )
    nodes = [site.start(role, job, "--bind", "127.0.0.1") for role in ("master", "pserver")]
    nodes.append(site.start("trainer", job))
    generation, folder = job.at_step(1).generation, JobDir.at(job.path)
    trainer = psutil.Process(nodes[2].process.pid)
    trainer.suspend()  # it would only take the cores
    addresses = [read_announcement(folder).address]
    addresses.append(read_record(folder.record_file()).nodes["pserver-0"].address)
    mechanism = b"CURVE" if security == "curve" else b"NULL"

    for node, address in zip(nodes, addresses, strict=False):
        process = psutil.Process(node.process.pid)
        before = process.memory_info().rss
        pour(connected(address), random.Random(0).randbytes(MIB), 4 * MIB)
        for size in (MAX_FRAME_BYTES + 1, HUGE):
            (peer := greeted(address, mechanism)).sendall(long_frame(size))
            assert pour(peer, bytes(MIB), 128 * MIB)
        if security == "curve":  # a stranger's frame of the largest size, in the handshake
            (peer := greeted(address, mechanism)).sendall(long_frame(MAX_FRAME_BYTES))
            assert pour(peer, bytes(MIB), MAX_FRAME_BYTES - MIB)
        else:  # messages that never end, of empty frames and of large ones
            assert pour(greeted(address, mechanism), b"\x01\x00" * 4096, 48 * MIB)
            large = long_frame(MIB, more=True) + bytes(MIB)
            assert pour(greeted(address, mechanism), large, 3 * MAX_FRAME_BYTES)

        with contextlib.closing(Transport(folder)) as transport:
            insider, packer = transport.connect(address), Packer()
            insider.socket.send_multipart([b"part"] * 10_000)
            for each in MALFORMED.values():
                insider.send(Packet(each))
            for message in absurd_messages(folder, generation):
                insider.send(packer.pack(message))
            for ticket, count in ((2, 8 * MIB), (3, 1)):
                keys = np.r_[count, np.zeros(count, int)].view(np.float32)
                insider.send(packer.pack(EvalPull(ticket, generation), [keys]))
            insider.send(packer.pack(Scale()))
            last = (Answer(3), Reply())
            until(lambda: any(each.message in last for each in insider.receive()))  # noqa: B023
        until(lambda: process.memory_info().rss < before + 48 * MIB, timeout=20)  # noqa: B023
        assert peak_memory(process.pid) < before + 2 * MAX_FRAME_BYTES

    trainer.resume()
    status = job.at_step(job.status.step + 64)
    assert (status.generation, status.recoveries, len(status.nodes)) == (generation, 0, 3)
    site.run("stop", job, "--no-checkpoint")
    for node in nodes:
        node.finish(3)
