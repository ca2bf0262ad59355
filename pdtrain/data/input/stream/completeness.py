"""Telling whether a file on a disk is still being written, without its writer's help."""

import fcntl
import functools
import os
import signal
import sys
from pathlib import PurePath

import psutil

from pdtrain.data.io.listing import DataFile
from pdtrain.data.io.stores.local import on_disk
from pdtrain.data.io.unpack.compression import BlockStream, decompressed

# How many times longer a file has to stay unchanged if it looks cut short.
_WITHOUT_LINE_END, _WITHOUT_FOOTER = 5, 30
_CLOCK_SKEW_SECONDS = 60.0  # between this host and the one that set a file's time
_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb")  # which refuse leases for reasons of their own


def is_complete(file: DataFile, unchanged: float, settle: float, wall: float) -> bool:
    """`unchanged` is for how many seconds listings have shown the file as it is."""
    unchanged = max(unchanged, wall - int(file.version) / 1e9 - _CLOCK_SKEW_SECONDS)
    if unchanged < settle:
        return False
    try:
        with open(on_disk(file.path), "rb", buffering=0) as opened:
            if _has_writer(opened.fileno(), os.path.dirname(on_disk(file.path))):
                return False
            start, end = opened.read(512), os.pread(opened.fileno(), 4, max(0, file.size - 4))
    except FileNotFoundError:
        return False
    except PermissionError:  # it may be made readable last; or else a trainer names it
        return unchanged >= settle * _WITHOUT_FOOTER
    if start.startswith(b"PAR1"):
        return (end == b"PAR1" and file.size > 4) or unchanged >= settle * _WITHOUT_FOOTER
    if not end or end.rstrip(b"\0").endswith((b"\n", b"\r")):
        return True
    if (unpacked := decompressed(BlockStream(iter([start])))) is not None:
        unpacked.close()
    return unpacked is not None or unchanged >= settle * _WITHOUT_LINE_END


def _has_writer(descriptor: int, folder: str) -> bool:
    """Linux refuses a read lease while any process of this host has the file open for writing."""
    if sys.platform != "linux":
        return False
    try:
        # A writer that opens it meanwhile sends the holder a signal. SIGIO would end the process.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except BlockingIOError:
        return not _file_system_of(folder).startswith(_NETWORK_FILE_SYSTEMS)
    except OSError:  # only the file's owner may ask
        pass
    return False


@functools.lru_cache(16)
def _file_system_of(folder: str) -> str:
    path, mounts = PurePath(os.path.realpath(folder)), psutil.disk_partitions(all=True)
    above = [mount for mount in reversed(mounts) if path.is_relative_to(mount.mountpoint)]
    return max(above, key=lambda mount: len(mount.mountpoint)).fstype if above else ""
