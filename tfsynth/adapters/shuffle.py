"""An exact shuffle of a stream of any length, in bounded memory.

Each record gets a random key, and the records are sorted by it. What does not fit in memory is
first dealt into temporary files by the keys' leading bits, so the order depends on the seed alone.
"""

import contextlib
from collections.abc import Iterable, Iterator

import numpy as np

from tfsynth.adapters.blocks import Blocks, StreamBlocks
from tfsynth.columns.block import Block, block_bytes, block_length, join_blocks, take_block
from tfsynth.storage.spool import Spool

MEMORY_BYTES = 64 << 20
_BITS_PER_DEAL = 5

_Keyed = tuple[np.ndarray, Block]


def shuffled_blocks(blocks: Blocks, seed: int, folder: str | None) -> StreamBlocks:
    """A sink's input in the order that ``shuffled`` gives."""
    return blocks.replaced(blocks.layout, shuffled(blocks.read(0, None), seed, folder))


def shuffled(blocks: Iterable[Block], seed: int, folder: str | None) -> Iterator[Block]:
    """The same records in an order that ``seed`` picks. Temporary files go into ``folder``."""
    bits = np.random.PCG64(seed)  # NumPy promises that its raw stream never changes.
    keyed = ((bits.random_raw(block_length(block)), block) for block in blocks)
    return _sorted(keyed, 64, folder)


def random_order(count: int, seed: int) -> np.ndarray:
    """The order in which ``shuffled`` gives ``count`` records."""
    return np.random.PCG64(seed).random_raw(count).argsort(kind="stable")


def _sorted(keyed: Iterable[_Keyed], free_bits: int, folder: str | None) -> Iterator[Block]:
    """The keys differ only in their last ``free_bits``."""
    held: list[_Keyed] = []
    size = 0
    with contextlib.ExitStack() as stack:
        piles: list[Spool] = []
        for keys, block in keyed:
            held.append((keys, block))
            size += block_bytes(block) + keys.nbytes
            # The last condition lets a single huge record through.
            if size > MEMORY_BYTES and free_bits > _BITS_PER_DEAL and len(held) + len(keys) > 2:
                piles = piles or [
                    stack.enter_context(contextlib.closing(Spool(folder)))
                    for _ in range(2**_BITS_PER_DEAL)
                ]
                _deal(held, piles, free_bits - _BITS_PER_DEAL)
                held, size = [], 0
        if held and piles:
            _deal(held, piles, free_bits - _BITS_PER_DEAL)
        elif held:
            keys, block = _joined(held)
            yield take_block(block, keys.argsort(kind="stable"))
        for pile in piles:
            yield from _sorted(pile.drain(), free_bits - _BITS_PER_DEAL, folder)


def _deal(held: list[_Keyed], piles: list[Spool], shift: int) -> None:
    keys, block = _joined(held)
    numbers = (keys >> np.uint64(shift)) % np.uint64(len(piles))
    for number, pile in enumerate(piles):
        if len(which := np.flatnonzero(numbers == number)):
            pile.add((keys[which], take_block(block, which)))


def _joined(held: list[_Keyed]) -> _Keyed:
    keys, blocks = zip(*held)
    held.clear()
    return np.concatenate(keys), join_blocks(blocks)
