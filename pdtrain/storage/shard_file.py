"""One file of a checkpoint, as the manifest lists it."""

import msgspec


class ShardFile(msgspec.Struct, frozen=True, omit_defaults=True):
    """One file of a checkpoint: some of a pserver's rows of one table, or its dense blocks."""

    name: str
    table: str | None  # None for dense blocks
    span: tuple[int, int]  # the buckets that its keys lie in, or its dense blocks; end excluded
    rows: int
    bytes: int
    sha256: str
    unchanged: bool = False  # in a stream's full checkpoint: its rows are in no delta on the parent
