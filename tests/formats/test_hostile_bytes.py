import numpy as np
import pytest

from tests.formats.hostile import read_somehow, seeds


@pytest.mark.parametrize("number", range(7))
def test_mutated_files_give_records_or_an_explanation(number):
    seed, random = seeds()[number], np.random.default_rng(number)
    places = np.flatnonzero(np.convolve(np.frombuffer(seed, "uint8"), np.ones(9), "same"))
    for _ in range(120):
        data = bytearray(seed)
        for place in random.choice(places, random.integers(1, 4)):
            data[place] = random.choice([0, 1, 0x7F, 0x80, 0xFF, random.integers(256)])
        read_somehow(bytes(data), "file")
