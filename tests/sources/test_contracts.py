"""What holds for every source."""

import inspect
import re

import pytest

import tfsynth
from tests.sources import golden
from tests.sources.table import ALL_SOURCES


def test_every_source_is_in_the_table():
    public = [getattr(tfsynth, name) for name in tfsynth.__all__]
    sources = {cls for cls in public if inspect.isclass(cls) and issubclass(cls, tfsynth.Source)}
    # The tests of stored sources check the contracts of those that have no function form.
    stored = {"StoredSource", "Arrays", "Concat", "Records", "View", "Windows"}
    assert {cls for cls in sources if cls.__name__ not in {"Source", *stored}} == {
        make.func for make in ALL_SOURCES.values()
    }


@pytest.mark.parametrize("name", ALL_SOURCES)
def test_a_source_keeps_the_contracts(name):
    tfsynth.testing.check_source(ALL_SOURCES[name]())


@pytest.mark.parametrize("name", ALL_SOURCES)
def test_the_function_takes_the_arguments_of_the_class(name):
    function, cls = inspect.signature(getattr(tfsynth, name)), ALL_SOURCES[name].func
    assert function.parameters == inspect.signature(cls).parameters
    assert function.parameters["batch_size"].default == 32


@pytest.mark.parametrize("name", ALL_SOURCES)
def test_help_describes_every_argument_of_both_forms_and_shows_an_example(name):
    for form in (ALL_SOURCES[name].func, getattr(tfsynth, name)):
        text = inspect.getdoc(form)
        entries = text.partition("Args:\n")[2].partition("\n\n")[0]
        assert re.findall(r"^    (\w+):", entries, re.M) == list(inspect.signature(form).parameters)
        assert f" = {form.__name__}(" in text.partition("Example:")[2]


@pytest.mark.parametrize("case", golden.CASES)
def test_seeds_give_the_values_that_they_always_gave(case):
    computed, promised = golden.compute(case), golden.promised()[case]
    assert [field[:2] for field in computed] == [field[:2] for field in promised]
    for (dtype, _, values), (_, _, expected) in zip(computed, promised):
        inexact = dtype.startswith("float")
        assert values == (pytest.approx(expected, rel=1e-4, abs=1e-4) if inexact else expected)


def test_no_golden_case_has_been_dropped():
    assert golden.promised().keys() == golden.CASES.keys()
