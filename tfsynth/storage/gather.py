"""Reads many scattered pieces of many files at once.

A system call for each small piece is too slow, so local files are mapped into memory. But a process
that touches the map of a file that has been cut is killed. So Linux copies the pieces for us, 1,024
in a call, and reports such a file as an error. Where it cannot, the pieces are read one by one.
"""

import ctypes
import itertools
import mmap
import os
import sys
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfsynth import storage
from tfsynth.errors import CorruptRecordError
from tfsynth.memory import BufferPool

_PIECES_IN_A_CALL = 1024
_MOST_MAPS = 2048  # Linux allows a process 65,530.
_LONG_PIECE_BYTES = 32 << 10  # From here on, a system call costs little beside the copy.

if _CAN_MAP := sys.platform == "linux":
    # Python's own maps each keep a file open.
    _libc, _int, _long, _pointer = ctypes.CDLL(None), ctypes.c_int, ctypes.c_long, ctypes.c_void_p
    _libc.mmap.argtypes, _libc.mmap.restype = [_pointer, _long, _int, _int, _int, _long], _long
    _libc.munmap.argtypes = [_pointer, _long]
    _libc.madvise.argtypes = [_pointer, _long, _int]
    _libc.process_vm_writev.argtypes = [_int, _pointer, _long, _pointer, _long, _long]
    _libc.process_vm_writev.restype = _long

_buffers = BufferPool(20 << 20)


class Gatherer:
    """Files at URLs or absolute paths. None is kept open.

    ``whole`` says that all of their bytes will be wanted, so that the disk may read ahead.
    """

    def __init__(self, paths: Sequence[str], sizes: Sequence[int], whole: bool) -> None:
        self.paths, self.sizes, self._whole = paths, sizes, whole
        self._maps = _CAN_MAP and len(paths) <= _MOST_MAPS and all(map(storage.is_local, paths))
        self._addresses = np.zeros(len(paths), np.int64)
        self._lock = threading.Lock()

    def read(self, files: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """The bytes of these pieces, end to end. ``files`` holds positions in ``paths``."""
        out = _buffers.take(int(lengths.sum()))
        places = np.cumsum(lengths) - lengths
        first = np.ones(len(files), bool)  # whether a piece does not follow on from the last
        first[1:] = (files[1:] != files[:-1]) | (starts[1:] != starts[:-1] + lengths[:-1])
        if not first.all():
            files, starts, places = files[first], starts[first], places[first]
            lengths = np.diff(places, append=len(out))
        unmapped = np.unique(files[self._addresses[files] == 0]).tolist()
        short = len(out) < _LONG_PIECE_BYTES * len(files)
        mapped = short and self._maps and all(map(self._map, unmapped))
        if not (mapped and _copy(self._addresses[files] + starts, lengths, places, out)):
            self._read_each(files, starts, lengths, places, out)
        return out

    def _map(self, file: int) -> bool:
        with self._lock:
            if not self._addresses[file]:
                size = self.sizes[file]
                with open(self.paths[file], "rb", buffering=0) as opened:
                    flags = mmap.PROT_READ, mmap.MAP_SHARED
                    address = _libc.mmap(None, size, *flags, opened.fileno(), 0)
                if address == -1:
                    return False
                weakref.finalize(self, _libc.munmap, address, size).atexit = False
                memory = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
                if not self._whole or 2 * sum(self.sizes) > memory:
                    _libc.madvise(address, size, mmap.MADV_RANDOM)
                self._addresses[file] = address
        return True

    def _read_each(
        self,
        files: np.ndarray,
        starts: np.ndarray,
        lengths: np.ndarray,
        places: np.ndarray,
        out: np.ndarray,
    ) -> None:
        pieces = sorted(zip(files.tolist(), starts.tolist(), lengths.tolist(), places.tolist()))
        for file, own in itertools.groupby(pieces, lambda piece: piece[0]):
            with storage.open_read(self.paths[file]) as stream:
                for _, start, length, place in own:
                    if read_at(stream, start, out.data[place : place + length]) < length:
                        raise CorruptRecordError("has been cut short.", self.paths[file])


def read_at(stream: Any, start: int, out: memoryview) -> int:
    """Fill ``out`` from a position in a file, and read no byte more. Gives the number of bytes."""
    raw = getattr(stream, "raw", stream)

    def attempt() -> int:
        raw.seek(start)
        done = 0
        while done < len(out) and (count := raw.readinto(out[done:])):
            done += count
        return done

    return storage.retried(attempt)


def _copy(addresses: np.ndarray, lengths: np.ndarray, places: np.ndarray, out: np.ndarray) -> bool:
    """Whether the kernel could copy every piece from its address to its place in ``out``."""
    pieces, process = np.stack([addresses, lengths], axis=1), os.getpid()
    firsts = range(0, len(pieces), _PIECES_IN_A_CALL)
    edges = [*places[::_PIECES_IN_A_CALL].tolist(), len(out)]
    for first, (start, stop) in zip(firsts, itertools.pairwise(edges)):
        group = pieces[first : first + _PIECES_IN_A_CALL]
        target = (ctypes.c_size_t * 2)(out.ctypes.data + start, stop - start)
        copied = _libc.process_vm_writev(process, group.ctypes.data, len(group), target, 1, 0)
        if copied != stop - start:
            return False
    return True
