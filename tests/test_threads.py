import threading

import pytest

from tfsynth.threads import prefetch, threaded_map


def test_the_next_item_is_made_while_this_one_is_held():
    second = threading.Event()

    def items():
        yield 1
        second.set()
        yield 2

    ahead = prefetch(items())
    assert next(ahead) == 1
    assert second.wait(10)
    assert list(ahead) == [2]


def test_an_error_comes_after_the_items_before_it():
    ahead = prefetch(1 // number for number in (1, 0, 1))
    assert next(ahead) == 1
    with pytest.raises(ZeroDivisionError):
        next(ahead)


def test_a_threaded_map_gives_what_came_before_an_error_of_its_input():
    def items():
        yield from (-1, -2, -3)
        raise KeyError

    given = []
    with pytest.raises(KeyError):
        given.extend(threaded_map(abs, items()))
    assert given == [1, 2, 3]
