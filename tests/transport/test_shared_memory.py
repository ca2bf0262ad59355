"""Frames in shared memory: a buffer is the receiver's until it lets go."""

import contextlib
import errno
import os
import shutil
import socket
import stat
from pathlib import Path
from types import SimpleNamespace

import pytest

from pdtrain.core.errors import PdtrainError, TransientError
from pdtrain.core.progress import Progress
from pdtrain.job.directory import JobDir
from pdtrain.protocol.messages import Answer
from pdtrain.transport.addresses import Endpoint
from pdtrain.transport.shared_memory import buffers, step_channels
from pdtrain.transport.sockets import Transport
from pdtrain.transport.wakeup import readable
from tests.support.descriptors import no_descriptor_left, open_descriptors
from tests.support.site import until

pytestmark = pytest.mark.skipif(not step_channels.IS_AVAILABLE, reason="this system has no memfd")


@pytest.fixture
def channels(tmp_path):
    with contextlib.closing(Transport(JobDir.at(tmp_path))) as transport:
        listener = transport.listen_for_steps(Endpoint())
        dialer = transport.connect_for_steps(listener.address)
        yield listener, dialer
        listener.close()
        dialer.close()


def next_of(line):
    while True:
        assert readable([line.socket], 30_000)
        for peer, message, payload in line.receive():
            return SimpleNamespace(peer=peer, message=message, payload=payload)


def send(line, ticket, size=100_000, peer=b""):
    (payload := line.allocate(size, peer)).fill(ticket)
    line.send(Answer(ticket), payload, peer)
    return payload


def is_shared(payload):
    return isinstance(payload.base, buffers.Buffer)


def frames_spoilt_at_a_slow_peer(listener, dialer):
    for ticket in range(6):
        send(dialer, ticket)
    held = [next_of(listener).payload[5:] for _ in range(6)]  # views, as a pserver keeps them
    for ticket in range(6, 12):
        send(dialer, ticket)
    return sum((rows != ticket).any() for ticket, rows in enumerate(held))


def test_a_slot_is_not_written_while_its_frame_is_unread_or_in_use(channels):
    assert frames_spoilt_at_a_slow_peer(*channels) == 0


def test_without_that_wait_frames_are_spoilt(channels, monkeypatch):
    monkeypatch.setattr(buffers.Buffer, "is_free", lambda _: True)
    assert frames_spoilt_at_a_slow_peer(*channels) > 0


def test_a_payload_is_written_in_place_and_stays_while_its_sender_may_send_it_again(channels):
    listener, dialer = channels
    assert not is_shared(send(dialer, 0))  # the first makes the buffer
    next_of(listener)
    kept = send(dialer, 1)
    assert is_shared(kept)
    for ticket in range(2, 6):
        next_of(listener)
        send(dialer, ticket)
    next_of(listener)
    for _ in range(2):
        dialer.send(Answer(1), kept)
    first, second = next_of(listener).payload, next_of(listener).payload
    assert first.base is not second.base
    assert (first == 1).all()
    assert (second == 1).all()


def test_a_message_that_is_longer_than_its_room_still_arrives(channels):
    listener, dialer = channels
    send(dialer, 0, 10)
    next_of(listener)
    (payload := dialer.allocate(10)).fill(7)
    dialer.send(long := Answer(1, progress=Progress(last_bad_row="x" * 200_000)), payload)
    received = next_of(listener)
    assert (received.message, received.payload.tolist()) == (long, [7] * 10)


def test_one_slot_serves_frames_of_any_size_one_after_another(channels):
    listener, dialer = channels
    for ticket, size in enumerate([1, 50_000, 3, 400_000, 0]):
        send(dialer, ticket, size)
        peer, message, rows = vars(next_of(listener)).values()
        assert (message.ticket, rows.tolist()) == (ticket, [ticket] * size)
        del rows
        send(listener, ticket, peer=peer)
        assert next_of(dialer).message.ticket == ticket
    assert len(dialer._connections[b""]._send_buffers) == 1


@pytest.mark.parametrize("note", [b"x", bytes(16), b"\xff" * 500])
def test_a_stranger_is_dropped_and_the_others_go_on(channels, note):
    listener, dialer = channels
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as stranger:
        stranger.connect(listener.address.removeprefix(step_channels.SCHEME))
        stranger.send(note)
        send(dialer, 7)
        assert next_of(listener).message.ticket == 7
        assert stranger.recv(1, socket.MSG_DONTWAIT) == b""


def test_a_frame_for_a_peer_that_is_gone_is_lost_without_an_error(channels):
    listener, dialer = channels
    send(dialer, 1)
    peer = next_of(listener).peer
    dialer.close()
    send(listener, 2, peer=peer)
    assert listener._connections == {}


def test_a_mapped_buffer_keeps_no_descriptor(channels):
    listener, dialer = channels
    send(dialer, 0)
    held, before = [next_of(listener)], open_descriptors()
    for ticket in range(1, 65):
        send(dialer, ticket)
        held.append(next_of(listener))
    assert len(dialer._connections[b""]._send_buffers) == 65
    assert [each.payload[-1] for each in held] == list(range(65))
    assert open_descriptors() <= before


def test_running_out_of_descriptors_is_not_taken_for_a_lost_peer(channels):
    listener, dialer = channels

    def is_named(action):
        with no_descriptor_left(), pytest.raises(PdtrainError) as caught:
            action()
        return "run out of file descriptors: its limit is 3" in str(caught.value)

    assert is_named(lambda: send(dialer, 1))  # to connect
    send(dialer, 1)
    assert is_named(lambda: send(dialer, 2))  # for a new buffer
    assert is_named(lambda: list(listener.receive()))  # to accept
    assert not list(listener.receive())
    assert is_named(lambda: list(listener.receive()))  # to be passed a buffer


def test_another_error_of_the_system_costs_a_restart_and_is_named(channels, monkeypatch):
    def refuse(_):
        raise OSError(errno.ENOMEM, "Cannot allocate memory")

    monkeypatch.setattr(os, "memfd_create", refuse)
    with pytest.raises(TransientError, match="shared memory: Cannot allocate memory"):
        send(channels[1], 1)


def test_a_buffer_is_handed_back_only_after_a_barrier(channels, monkeypatch):
    listener, dialer = channels
    send(dialer, 1)
    held, [buffer], seen = next_of(listener), dialer._connections[b""]._send_buffers, []
    lock = SimpleNamespace(
        acquire=lambda: seen.append(("lock", buffer[0])),
        release=lambda: seen.append(("unlock", buffer[0])),
    )
    monkeypatch.setattr(buffers, "threading", SimpleNamespace(Lock=lambda: lock))
    del held
    assert (seen[-2:], buffer[0]) == ([("unlock", 1), ("lock", 1)], 0)


@pytest.mark.parametrize("is_available", [True, False])
def test_a_listener_whose_folder_was_removed_keeps_its_peers_and_takes_new_ones(
    tmp_path, monkeypatch, is_available
):
    def gets_through(dialer, ticket):
        send(dialer, ticket, 1)
        return any(message.ticket == ticket for _, message, _ in listener.receive())

    monkeypatch.setattr(step_channels, "IS_AVAILABLE", is_available)
    with contextlib.closing(Transport(JobDir.at(tmp_path))) as transport:
        listener = transport.listen_for_steps(Endpoint())
        old = transport.connect_for_steps(listener.address)
        until(lambda: gets_through(old, 1))
        shutil.rmtree(folder := Path(listener.address.partition("://")[2]).parent)
        new = transport.connect_for_steps(listener.address)
        until(lambda: gets_through(new, 2), timeout=20)
        until(lambda: gets_through(old, 3), timeout=20)
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        for channel in (old, new, listener):
            channel.close()
