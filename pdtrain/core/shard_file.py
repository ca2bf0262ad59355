"""One file of a checkpoint, as a pserver reports it and the manifest lists it."""

import msgspec


class ShardFile(msgspec.Struct, frozen=True):
    name: str
    table: str | None  # None for dense blocks
    span: tuple[int, int]  # the buckets that its keys lie in, or its dense blocks; end excluded
    rows: int
    bytes: int
    sha256: str
