"""A payload from `Packer.allocate` becomes its first frame without a copy."""

import numpy as np
import pytest

from pdtrain.protocol.frames import ZERO_COPY_BYTES, Packer, unpack
from pdtrain.protocol.messages import Answer, StepRequest


def filled(packer):
    payload = packer.allocate(2 * ZERO_COPY_BYTES)
    payload[:] = np.arange(len(payload))
    return payload[:ZERO_COPY_BYTES]


def test_only_the_first_frame_is_in_place_so_a_later_one_cannot_change_it():
    payload = filled(packer := Packer())
    packets = [packer.pack(Answer(ticket), [payload]) for ticket in (1, 2**40)]
    (first, [in_place]), (second, [copied]) = (unpack(each.data) for each in packets)
    assert (first.ticket, second.ticket) == (1, 2**40)
    assert np.shares_memory(in_place, payload) and not np.shares_memory(copied, payload)
    assert in_place.tolist() == copied.tolist() == list(range(ZERO_COPY_BYTES))


@pytest.mark.parametrize(("scored", "is_in_place"), [(60_000, True), (70_000, False)])
def test_a_header_that_does_not_fit_in_front_costs_a_copy(scored, is_in_place):
    payload = filled(packer := Packer())
    request = StepRequest(1, 1, 0, 1, 0, None, 0, True, scored=b"x" * scored)
    message, [array] = unpack(packer.pack(request, [payload]).data)
    assert message == request and (array == payload).all()
    assert np.shares_memory(array, payload) == is_in_place
