"""Half-width rows, and who may write to a buffer when."""

import numpy as np
import pytest
import zmq
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from pdtrain.job.directory import JobDir
from pdtrain.protocol import frames
from pdtrain.protocol.codecs import ArrayReader, codec_for, join_arrays
from pdtrain.protocol.messages import Answer
from pdtrain.transport.addresses import Endpoint
from pdtrain.transport.sockets import Transport

ROWS = arrays(np.float32, (4, 5), elements=st.floats(-(2.0**126), 2.0**126, width=32))


def through(wire, rows):
    codec = codec_for(wire)
    return codec.widen(ArrayReader(join_arrays(codec.narrow(rows))), rows.shape)


@given(ROWS)
def test_fp16_is_numpys_cast_under_a_scale_for_each_row(rows):
    exponents = np.maximum(np.frexp(abs(rows).max(axis=1, keepdims=True))[1] - 15, -100)
    exponents[abs(rows).max(axis=1) < 2.0**-126] = -100
    scaled = np.ldexp(rows.astype(np.float64), -exponents)
    halves = np.where(abs(scaled) < 2.0**-14, 0, scaled).astype(np.float16)
    assert (through("fp16", rows) == np.ldexp(halves.astype(np.float64), exponents)).all()


@given(ROWS)
def test_bf16_keeps_eight_bits_rounded_to_nearest(rows):
    rows[abs(rows) < 2.0**-126] = 0
    fractions, exponents = np.frexp(rows.astype(np.float64))
    assert (through("bf16", rows) == np.ldexp(np.rint(fractions * 256) / 256, exponents)).all()


@pytest.mark.parametrize("wire", ["fp16", "bf16"])
def test_small_gradients_do_not_vanish_and_large_ones_do_not_overflow(wire):
    rows = np.float32([[1e-25, -3e-26], [1e-9, 2e-12], [1e30, -7e27], [3.0e38, 1e37]])
    np.testing.assert_allclose(through(wire, rows), rows, rtol=2**-8)


@pytest.mark.parametrize("wire", ["fp16", "bf16"])
def test_a_value_that_is_not_finite_stays_visible(wire):
    assert np.isnan(through(wire, np.float32([[np.inf], [np.nan]]))).all()


def frames_spoilt_on_the_way_to_a_slow_peer(tmp_path):
    """Send casts far faster than the peer reads them, and count those that arrive changed."""
    transport, context = Transport(JobDir.at(tmp_path)), zmq.Context()
    try:
        listener, packer, codec = transport.listen(Endpoint()), frames.Packer(), codec_for("fp16")
        slow = context.socket(zmq.DEALER)
        slow.set(zmq.RCVHWM, 1)
        slow.connect(listener.address)
        slow.send(packer.pack(Answer(0)).data)
        assert listener.socket.poll(30_000)
        [hello] = listener.receive()
        shape, count = (256, 1024), 12
        for ticket in range(count):
            rows = np.full(shape, ticket, np.float32)
            packet = packer.pack(Answer(ticket), codec.narrow(rows))
            assert len(packet.data) > 64 << 10
            listener.send(packet, hello.peer)
            del packet
        spoilt = 0
        for ticket in range(count):
            assert slow.poll(30_000)
            answer, halves = frames.unpack(slow.recv())
            rows = codec.widen(ArrayReader(join_arrays(halves)), shape)
            spoilt += answer.ticket != ticket or (rows != ticket).any()
        return spoilt
    finally:
        context.destroy(linger=0)
        transport.close()


def test_a_buffer_is_not_used_again_before_its_send_has_completed(tmp_path):
    assert frames_spoilt_on_the_way_to_a_slow_peer(tmp_path) == 0


def test_without_that_wait_frames_are_spoilt(tmp_path, monkeypatch):
    monkeypatch.setattr(frames._Buffer, "sends_completed", lambda _: True)
    assert frames_spoilt_on_the_way_to_a_slow_peer(tmp_path) > 0


def test_a_buffer_is_used_again_only_once_nobody_can_resend_it():
    packer, rows = frames.Packer(), [np.zeros(1 << 16, np.float32)]

    def address(packet):
        return np.frombuffer(packet.data, np.uint8).ctypes.data

    kept = packer.pack(Answer(1), rows)
    other = address(packer.pack(Answer(2), rows))
    assert other != address(kept)
    assert address(packer.pack(Answer(3), rows)) == other
