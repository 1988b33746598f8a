"""What the cells of a CSV column hold, and their values.

A column's type is decided from all its own cells: ``survey`` sorts each chunk's cells into forms,
and ``decide`` weighs the totals. In an ``exact`` reading, a cell is a number only if its value,
printed to the cell's digits, gives the cell again.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tfsynth.tables.backends.base import is_sign
from tfsynth.tables.descriptions import CSV

MISSING_WORDS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N")

_SIGN, _POWER = "[-+\N{MINUS SIGN}]?", "(?:[eE][-+]?[0-9]+)"
_GAP = (
    "[ '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}]"
)
_LEAD, _HUNDREDS = "[1-9][0-9]{0,2}", "[1-9][0-9]{2}"
_GAPPED = f"{_LEAD}(?:{_GAP}[0-9]{{3}})+"
_AMOUNT, _MONEY = "[0-9]+(?:[.,][0-9]+)*", "[$€£¥₹]"

# A cell has the first form that it matches, and is a "word" if there is none. A "list" may be
# grouped digits, but also token ids or an IP address.
_NUMBERS = {
    "whole": "[0-9]+",
    "unclear .": rf"{_LEAD}\.[0-9]{{3}}",
    "unclear ,": rf"{_LEAD},[0-9]{{3}}",
    "decimal .": rf"(?:(?:[0-9]+|{_GAPPED})\.[0-9]*|\.[0-9]+){_POWER}?",
    "decimal ,": rf"(?:[0-9]*|{_GAPPED}),[0-9]+{_POWER}?",
    "hash": "[0-9]+[eE][0-9]+",
    "power": f"[0-9]+{_POWER}|(?i:inf|infinity)",
    "list  ": f"{_HUNDREDS}(?: {_HUNDREDS})+",
    "list ,": f"{_HUNDREDS}(?:,{_HUNDREDS})+",
    "list .": rf"{_HUNDREDS}(?:\.{_HUNDREDS})+|{_LEAD}(?:\.[12][0-9]{{2}}){{3}}",
    "thousands  ": _GAPPED,
    "thousands ,": rf"{_LEAD}(?:,[0-9]{{3}})+(?:\.[0-9]*)?",
    "thousands .": rf"{_LEAD}(?:\.[0-9]{{3}})+(?:,[0-9]+)?",
}
_FORMS = {"phone": r"\+[0-9](?: ?[0-9]){6,}"}
_FORMS |= {form: f"{_SIGN}(?:{pattern})" for form, pattern in _NUMBERS.items()} | {
    "boolean": "(?i:true|false)",
    "with unit": rf"{_SIGN}(?:{_MONEY} ?-?{_AMOUNT}|{_AMOUNT}(?: ?(?:%|{_MONEY})| [^\s0-9]{{1,4}}))"
    rf"|\({_AMOUNT}\)|{_AMOUNT}-",
}
_VALUE = re.compile("|".join(f"(?:{pattern})" for pattern in _FORMS.values()))
_OTHER = {".": ",", ",": "."}


def looks_like_a_value(cell: str) -> bool:
    """Whether a cell is a number, in any notation, or a truth value."""
    return _VALUE.fullmatch(cell) is not None


@dataclass
class Tally:
    """How many cells have each form, the row and text of the first, and what any has shown."""

    counts: Counter[str] = field(default_factory=Counter)
    first: dict[str, tuple[int, str]] = field(default_factory=dict)
    traits: set[str | int] = field(default_factory=set)  # a number counts digits after a comma

    def add(self, other: "Tally", rows_above: int) -> None:
        """Include the tally of later rows."""
        self.counts += other.counts
        self.traits |= other.traits
        for form, (row, cell) in other.first.items():
            self.first.setdefault(form, (row + rows_above, cell))

    def note(self, form: str, cells: pa.Array, has_form: pa.Array) -> None:
        """Count the cells that ``has_form`` marks."""
        if count := has_form.true_count:
            row = pc.index(has_form, True).as_py()
            self.counts[form] += count
            self.first[form] = row, cells[row].as_py()

    def note_traits(self, traits: dict[str, object]) -> None:
        """Remember the traits that hold."""
        self.traits.update(trait for trait, holds in traits.items() if holds)


@dataclass(frozen=True)
class Reading:
    """How to read one column."""

    type: pa.DataType
    decimal: str = "."

    def convert(self, cells: pa.Array, options: CSV) -> pa.Array:
        """The values of cells that ``survey`` has seen."""
        if self.type == pa.null():
            return pa.nulls(len(cells))
        if self.type == pa.string():
            # "NA" may be Namibia, so in text only the user's own words stand for no value.
            return without(cells, options.missing_values or ())
        is_plain = self.decimal == "." and self.type != pa.bool_() and not options.missing_values
        if is_plain and (values := _cast(cells, self.type)) is not None:
            return values
        cells = _cleaned(cells, options)
        if self.type == pa.bool_():
            return pc.equal(pc.utf8_lower(cells), "true")
        cells = pc.replace_substring(cells, _OTHER[self.decimal], "")
        cells = pc.replace_substring(cells, ",", ".")
        if (values := _cast(cells, self.type)) is not None:
            return values
        cells = pc.replace_substring_regex(cells, rf"{_GAP}|^\+", "")
        return pc.replace_substring(cells, "\N{MINUS SIGN}", "-").cast(self.type)


TEXT = Reading(pa.string())


class Verdict(NamedTuple):
    """A column's reading. With a ``fault`` in ``row``, it is text that nobody asked for."""

    reading: Reading
    row: int = 0
    fault: str = ""
    word: str | None = None  # a text among the numbers, if that is the fault


def survey(cells: pa.Array, options: CSV, exact: bool) -> tuple[Tally, pa.Array | None]:
    """The forms of these cells and, if all are plain numbers, their values."""
    tally, given = Tally(), cells
    values = None if options.missing_values else _plain_numbers(cells, ".", tally)
    if values is None:
        cells = _cleaned(cells, options)
        values = _plain_numbers(cells, ".", tally)
        if values is None and _plain_numbers(cells, ",", tally) is None:
            _sort_into_forms(cells, tally)
    if tally.counts["decimal ,"] or tally.counts["unclear ,"]:
        fractions = pc.replace_substring_regex(cells.drop_null(), "^[^,]*,?", "")
        tally.traits.update(pc.unique(pc.binary_length(fractions)).to_pylist())
        tally.note_traits({"fixed places": _matches(fractions, "[0-9]+0").true_count})
    if values is not None and values.type == pa.int64():
        low, high = (bound.as_py() or 0 for bound in pc.min_max(values).values())
        tally.note_traits({"ungrouped": max(-low, high) > 9999, "negative": low < 0})
    elif tally.counts["whole"]:
        tally.note_traits({"ungrouped": _matches(cells, f"{_SIGN}[0-9]{{5,}}").true_count})
    if exact or values is None:
        _note_spelling(cells, values, tally, exact)
    absent = without(given, options.missing_values or ()).null_count
    is_nan = values is not None and values.type == pa.float64() and pc.is_nan(values).true_count
    tally.note_traits({"null": absent, "no value": cells.null_count or is_nan})
    tally.note_traits({"filled": absent < len(given)})
    if exact and cells is not given:
        spaced = pc.match_substring_regex(without(given, options.missing_values or ()), r"^\s|\s$")
        if (row := pc.index(spaced, True).as_py()) >= 0 and options.trim is not True:
            tally.first["spaced"] = row, given[row].as_py()
    return tally, values


def decide(name: str, tally: Tally, options: CSV, delimiter: str, exact: bool) -> Verdict:
    """How to read a column."""
    counts, traits = tally.counts, tally.traits
    numbers = sum(counts[form] for form in (*_NUMBERS, "with unit"))
    votes = {"text": counts["word"] + counts["phone"], "boolean": counts["boolean"]}
    kind = max(reversed(votes := votes | {"number": numbers}), key=votes.__getitem__)
    if not counts:
        return Verdict(TEXT if exact and "filled" in traits else Reading(pa.null()))
    if kind == "text" or _are_codes(tally, options, delimiter, exact):
        return Verdict(TEXT)
    mark = _decimal_mark(tally, options, delimiter)
    allowed = {"boolean"} if kind == "boolean" else _allowed(mark, tally, options)
    strays = [(*first, form) for form, first in tally.first.items() if form not in allowed]
    words = [stray for stray in strays if stray[2] in ("word", "phone", "with unit", "boolean")]
    if strays:
        row, cell, form = min(words or strays)
        if kind == "number" and form.startswith("unclear"):
            return unclear(tally, form[-1]) or Verdict(TEXT)
        # Two decimal marks in one column may be anything, such as sections or versions.
        word = cell if form != "spaced" else None
        return Verdict(TEXT, row, f"{cell[:60]!r} {_fault(name, kind, cell, form, mark)}", word)
    if kind == "boolean":
        return Verdict(Reading(pa.bool_()))
    if shows_mark(tally) or any(counts[form] for form in ("power", "hash", f"unclear {mark}")):
        return Verdict(TEXT if "rounded" in traits else Reading(pa.float64(), mark or "."))
    if "beyond int64" not in traits:
        return Verdict(Reading(pa.int64(), mark or "."))
    if not exact:
        return Verdict(Reading(pa.float64(), mark or "."))
    is_signed = traits & {"negative", "beyond uint64"}
    return Verdict(TEXT if is_signed else Reading(pa.uint64(), mark or "."))


def shows_mark(tally: Tally) -> bool:
    """Whether a cell shows the column's decimal mark beyond doubt."""
    return "fraction" in tally.traits or any(tally.counts[f"decimal {mark}"] for mark in ".,")


def unclear(tally: Tally, sign: str) -> Verdict | None:
    """The refusal of the first cell in which this sign may be either kind of mark."""
    if f"unclear {sign}" not in tally.first:
        return None
    row, cell = tally.first[f"unclear {sign}"]
    fault = (
        f"{cell!r} could be {cell.replace(',', '.')} or {cell.replace(sign, '')}. Pass "
        f"tfsynth.CSV(path, decimal={sign!r}) or tfsynth.CSV(path, thousands={sign!r})."
    )
    return Verdict(TEXT, row, fault)


def _are_codes(tally: Tally, options: CSV, delimiter: str, exact: bool) -> bool:
    """Whether cells that look like numbers are spelled as no program prints numbers."""
    counts, traits, has_fractions = tally.counts, tally.traits, shows_mark(tally)
    if "code" in traits or (counts["hash"] and not has_fractions and not counts["unclear ."]):
        return True
    for mark in {" ", ".", ","} - {options.thousands}:
        is_shown = counts[f"thousands {mark}"] and (has_fractions or "ungrouped" not in traits)
        if (counts[f"list {mark}"] or counts[f"thousands {mark}"]) and not is_shown:
            return True
    # Programs print all fractions equally long, or none with a last zero. 4,10 and 4,1 are labels.
    places = {each for each in traits if isinstance(each, int)} | (
        {0} if counts["whole"] else set()
    )
    is_uneven = "fixed places" in traits and len(places) > 1 and counts["decimal ,"] > 0
    return is_uneven and delimiter != ";" and options.decimal is None


def _decimal_mark(tally: Tally, options: CSV, delimiter: str) -> str | None:
    if options.decimal or options.thousands in _OTHER:
        return options.decimal or _OTHER[options.thousands or ""]
    votes = {m: tally.counts[f"decimal {m}"] + tally.counts[f"thousands {_OTHER[m]}"] for m in ".,"}
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    # Semicolons are the sign of a locale in which 1.234 is over a thousand.
    return None if delimiter == ";" else "."


def _allowed(mark: str | None, tally: Tally, options: CSV) -> set[str]:
    forms = {"whole", "power", "hash", "list  ", "thousands  "}
    if mark is None:
        return forms
    other = _OTHER[mark]
    forms |= {f"decimal {mark}", f"unclear {mark}", f"thousands {other}", f"list {other}"}
    is_grouped = options.thousands == other or tally.counts[f"thousands {other}"]
    return forms | {f"unclear {other}"} if is_grouped else forms


def _fault(name: str, kind: str, cell: str, form: str, mark: str | None) -> str:
    as_text = f"If the column is text, pass tfsynth.CSV(path, text_columns=[{name!r}])."
    if form == "spaced":
        return f"has spaces around it. For padding, pass tfsynth.CSV(path, trim=True). {as_text}"
    if kind == "number" and form[-1] in _OTHER:
        return f"does not fit the decimal mark {mark!r}. Write all numbers in one way. {as_text}"
    wanted = "a plain number" if form == "with unit" else "a number, as most of that column is"
    if kind == "boolean":
        wanted = "true or false, as most of that column is"
    codes = "" if is_sign(cell) else " With categorical=True, such a column is text."
    return (
        f"is not {wanted}. If it stands for no value, pass "
        f"tfsynth.CSV(path, missing_values=[{cell[:60]!r}]). {as_text}{codes} Otherwise correct "
        "the cell, or leave the column out with features=[...]."
    )


def _plain_numbers(cells: pa.Array, mark: str, tally: Tally) -> pa.Array | None:
    """The quick way, for whole numbers, or for numbers of which one of the first shows the mark."""
    if mark == "." and (values := _cast(cells, pa.int64())) is not None:
        tally.note("whole", cells, cells.is_valid())
        return values
    proof = f"[0-9]*[{mark}](?:[0-9]{{0,2}}|[0-9]{{4,}})|(?:0?|[0-9]{{4,}})[{mark}][0-9]+"
    row = pc.index(_matches(cells[:256], f"{_SIGN}(?:{proof}){_POWER}?"), True).as_py()
    if row < 0 or (mark == "," and pc.match_substring(cells, ".").true_count):
        return None
    values = _cast(cells if mark == "." else pc.replace_substring(cells, ",", "."), pa.float64())
    if values is not None:
        tally.counts[f"decimal {mark}"] += len(cells) - cells.null_count
        tally.first[f"decimal {mark}"] = row, cells[row].as_py()
    return values


def _sort_into_forms(cells: pa.Array, tally: Tally) -> None:
    encoded = cells.dictionary_encode()
    distinct = encoded.dictionary
    unsorted = _matches(distinct, _VALUE.pattern)
    tally.note("word", cells, pc.invert(unsorted).take(encoded.indices))
    for form, pattern in _FORMS.items():
        if unsorted.true_count:
            matches = pc.and_(unsorted, _matches(distinct, pattern))
            tally.note(form, cells, matches.take(encoded.indices))
            unsorted = pc.and_not(unsorted, matches)
    if tally.counts["thousands ,"] or tally.counts["thousands ."]:
        has_both = _matches(distinct, r".*(?:,.*\.|\..*,).*").true_count
        tally.note_traits({"fraction": has_both})


def _note_spelling(cells: pa.Array, values: pa.Array | None, tally: Tally, exact: bool) -> None:
    """Note what of these cells a number would lose."""
    if tally.counts["word"] == len(cells) - cells.null_count:
        return
    if exact:
        tally.note_traits({"code": pc.match_substring_regex(cells, r"^\+|^-?0[0-9xX]").true_count})
    tally.note_traits({"negative": pc.starts_with(cells, "-").true_count})
    # Every float keeps 15 digits, unless it is very large or small.
    is_long = pc.greater(pc.binary_length(cells), 15)
    doubtful = pc.or_(is_long, pc.match_substring_regex(cells, "[eE][-+]?[0-9]{3}"))
    long = cells.filter(doubtful)
    if values is not None and values.type == pa.float64():
        long = long.filter(pc.not_equal(values.filter(doubtful).cast(pa.string()), long))
        tally.note_traits({"rounded": not all(map(_is_a_float, long.to_pylist()))})
        return
    long = pc.replace_substring_regex(long.filter(_matches(long, _VALUE.pattern)), _GAP, "")
    if tally.counts["thousands ,"] or tally.counts["list ,"]:
        long = pc.replace_substring(long, ",", "")
    elif tally.counts["thousands ."] or tally.counts["list ."]:
        long = pc.replace_substring(long, ".", "")
    long = pc.utf8_ltrim(pc.replace_substring(long, "\N{MINUS SIGN}", "-"), "+")
    tally.note_traits({f"beyond {kind}": _cast(long, kind) is None for kind in ("int64", "uint64")})
    long = pc.replace_substring(long, ",", ".")
    tally.note_traits({"rounded": exact and not all(map(_is_a_float, long.to_pylist()))})


def _is_a_float(cell: str) -> bool:
    """Whether a float prints as this number, in its fewest digits or in as many as the cell has."""
    try:
        value = float(cell)
        if f"{value:.18e}" == cell:  # as np.savetxt writes
            return True
        digits = len((number := Decimal(cell)).as_tuple().digits)
        return number in (Decimal(repr(value)), Decimal(f"{value:.{digits - 1}e}"))
    except (ValueError, ArithmeticError):
        return False


def _cleaned(cells: pa.Array, options: CSV) -> pa.Array:
    missing = ("", *MISSING_WORDS, *(options.missing_values or ()))
    return without(pc.utf8_trim_whitespace(cells), missing)


def without(cells: pa.Array, words: Sequence[str]) -> pa.Array:
    """The cells with nulls for these words."""
    if not words:
        return cells
    absent = pc.is_in(cells, pa.array(words))
    return pc.if_else(absent, None, cells) if absent.true_count else cells


def _matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def _cast(cells: pa.Array, kind: pa.DataType | str) -> pa.Array | None:
    """The cells as that type, if all of them are one."""
    try:
        cells[:16].cast(kind)  # Failing on every cell of a chunk is slow.
        return cells.cast(kind)
    except pa.ArrowInvalid:
        return None
