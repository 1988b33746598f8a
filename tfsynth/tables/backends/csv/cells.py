"""What the cells of a CSV column hold, and their values.

A column's type is decided from all its cells: ``survey`` sorts each chunk's cells into forms, and
``decide`` weighs the totals.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from tfsynth.tables.backends.base import is_sign
from tfsynth.tables.descriptions import CSV

MISSING_WORDS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N")

_SIGN, _POWER = "[-+\N{MINUS SIGN}]?", "(?:[eE][-+]?[0-9]+)"
_GAP = (
    "[ '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}]"
)
_LEAD = "[1-9][0-9]{0,2}"
_DIGITS = f"(?:[0-9]+|{_LEAD}(?:{_GAP}[0-9]{{3}})+)"
_AMOUNT, _MONEY = "[0-9]+(?:[.,][0-9]+)*", "[$€£¥₹]"

# A cell has the first form that it matches, and is a "word" if there is none.
_NUMBERS = {
    "whole": _DIGITS,
    "power": f"[0-9]+{_POWER}|(?i:inf|infinity)",
    "unclear .": rf"{_LEAD}\.[0-9]{{3}}",
    "unclear ,": rf"{_LEAD},[0-9]{{3}}",
    "decimal .": rf"(?:{_DIGITS}\.[0-9]*|\.[0-9]+){_POWER}?",
    "decimal ,": rf"(?:{_DIGITS},[0-9]+|,[0-9]+){_POWER}?",
    "thousands ,": rf"{_LEAD}(?:,[0-9]{{3}})+(?:\.[0-9]*)?",
    "thousands .": rf"{_LEAD}(?:\.[0-9]{{3}})+(?:,[0-9]+)?",
}
_FORMS = {form: f"{_SIGN}(?:{pattern})" for form, pattern in _NUMBERS.items()} | {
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
    """How many cells have each form, and the row and text of the first."""

    counts: Counter[str] = field(default_factory=Counter)
    first: dict[str, tuple[int, str]] = field(default_factory=dict)

    def add(self, other: "Tally", rows_above: int) -> None:
        """Include the tally of later rows."""
        self.counts += other.counts
        for form, (row, cell) in other.first.items():
            self.first.setdefault(form, (row + rows_above, cell))

    def note(self, form: str, cells: pa.Array, has_form: pa.Array) -> None:
        """Count the cells that ``has_form`` marks."""
        if count := pc.sum(has_form).as_py():
            row = pc.index(has_form, True).as_py()
            self.counts[form] += count
            self.first[form] = row, cells[row].as_py()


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
            return _cleaned(cells, options.missing_values or ())
        if self.decimal == "." and not options.missing_values and self.type != pa.bool_():
            values = cast_or_none(cells, self.type)
            if values is not None:
                return values
        cells = _cleaned(cells, _missing_words(options))
        if self.type == pa.bool_():
            return pc.equal(pc.utf8_lower(cells), "true")
        cells = pc.replace_substring(cells, _OTHER[self.decimal], "")
        cells = pc.replace_substring(cells, ",", ".")
        values = cast_or_none(cells, self.type)
        if values is None:
            cells = pc.replace_substring_regex(cells, rf"{_GAP}|^\+", "")
            cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
            values = cast_or_none(cells, self.type)
        # Whole numbers beyond 64 bits, such as long identifiers, can only be rounded.
        return cells.cast(pa.float64()) if values is None else values


def survey(cells: pa.Array, options: CSV) -> tuple[Tally, pa.Array | None]:
    """The forms of these cells and, if all are plain numbers, their values."""
    tally = Tally()
    values = None if options.missing_values else _plain_numbers(cells, ".", tally)
    if values is not None:
        return tally, values
    cells = _cleaned(cells, _missing_words(options))
    values = _plain_numbers(cells, ".", tally)
    if values is not None or _plain_numbers(cells, ",", tally) is not None:
        return tally, values
    encoded = cells.dictionary_encode()
    distinct = encoded.dictionary
    unsorted = pa.repeat(True, len(distinct))
    if _matches(distinct, _VALUE.pattern).true_count:
        for form, pattern in _FORMS.items():
            matches = pc.and_(unsorted, _matches(distinct, pattern))
            tally.note(form, cells, matches.take(encoded.indices))
            unsorted = pc.and_not(unsorted, matches)
    tally.note("word", cells, unsorted.take(encoded.indices))
    return tally, None


def decide(
    tallies: Mapping[str, Tally], options: CSV, delimiter: str, where: Callable[[int], str]
) -> tuple[dict[str, Reading], dict[str, str]]:
    """How to read each column, and the errors for those that cannot be read."""
    texts = options.text_columns or ()
    kinds = {name: "text" if name in texts else _kind(tally) for name, tally in tallies.items()}
    numeric = [tallies[name] for name, kind in kinds.items() if kind == "number"]
    proven = {mark for tally in numeric for mark in _proven_marks(tally)}
    grouping = {m for m in ".," for tally in numeric if tally.counts[f"thousands {m}"]}
    grouping.add(options.thousands or "")
    readings, problems = {}, {}
    for name, kind in kinds.items():
        tally = tallies[name]
        readings[name] = Reading(pa.null() if kind == "empty" else pa.string())
        if kind in ("empty", "text"):
            continue
        mark = _decimal_mark(tally, proven, options, delimiter)
        allowed = {"boolean"} if kind == "boolean" else _allowed(mark, grouping)
        strays = [(*first, form) for form, first in tally.first.items() if form not in allowed]
        if strays:
            row, cell, form = min(strays)
            fault = _fault(name, kind, cell, form, mark)
            if row == 0 and form == "word":
                fault += " If that line holds units, pass skip_rows= to skip it, and names=."
            problems[name] = f"{where(row)}, column {name!r}: {cell[:60]!r} {fault}"
        elif kind == "boolean":
            readings[name] = Reading(pa.bool_())
        else:
            whole = set(tally.first) <= {"whole", f"unclear {_OTHER[mark or '.']}"}
            readings[name] = Reading(pa.int64() if whole else pa.float64(), mark or ".")
    return readings, problems


def _kind(tally: Tally) -> str:
    numbers = sum(tally.counts[form] for form in (*_NUMBERS, "with unit"))
    counts = {"number": numbers, "boolean": tally.counts["boolean"], "text": tally.counts["word"]}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else "empty"


def _proven_marks(tally: Tally) -> list[str]:
    """The decimal marks that cells of this column show beyond doubt, the commoner first."""
    votes = {m: tally.counts[f"decimal {m}"] + tally.counts[f"thousands {_OTHER[m]}"] for m in ".,"}
    return sorted((mark for mark in votes if votes[mark]), key=votes.__getitem__, reverse=True)


def _decimal_mark(tally: Tally, in_file: set[str], options: CSV, delimiter: str) -> str | None:
    if options.decimal or options.thousands in _OTHER:
        return options.decimal or _OTHER[options.thousands or ""]
    if own := _proven_marks(tally):
        return own[0]
    if len(in_file) == 1:
        return next(iter(in_file))
    # Semicolons are the sign of a locale in which 1.234 is over a thousand.
    return None if in_file or delimiter == ";" else "."


def _allowed(mark: str | None, grouping: set[str]) -> set[str]:
    if mark is None:
        return {"whole", "power"}
    other = _OTHER[mark]
    forms = {"whole", "power", f"decimal {mark}", f"unclear {mark}", f"thousands {other}"}
    if other in grouping:
        forms.add(f"unclear {other}")
    return forms


def _fault(name: str, kind: str, cell: str, form: str, mark: str | None) -> str:
    sign = form[-1]
    if kind == "number" and form.startswith("unclear"):
        return (
            f"could be {cell.replace(',', '.')} or {cell.replace(sign, '')}. Pass "
            f"tfsynth.CSV(path, decimal={sign!r}) or tfsynth.CSV(path, thousands={sign!r})."
        )
    if kind == "number" and sign in _OTHER:
        return f"does not fit the decimal mark {mark!r}. Write all the numbers in one way."
    wanted = "a plain number" if form == "with unit" else "a number, as most of that column is"
    if kind == "boolean":
        wanted = "true or false, as most of that column is"
    is_code = form in ("word", "with unit") and not is_sign(cell)
    codes = " With categorical=True, such a column is text." if is_code else ""
    return (
        f"is not {wanted}. If it stands for no value, pass "
        f"tfsynth.CSV(path, missing_values=[{cell[:60]!r}]). If the column is text, pass "
        f"tfsynth.CSV(path, text_columns=[{name!r}]).{codes} Otherwise correct the cell, or leave "
        "the column out with features=[...]."
    )


def _missing_words(options: CSV) -> tuple[str, ...]:
    return (*MISSING_WORDS, *(options.missing_values or ()))


def _cleaned(cells: pa.Array, missing: Sequence[str]) -> pa.Array:
    cells = pc.utf8_trim_whitespace(cells)
    absent = pc.is_in(cells, pa.array(["", *missing]))
    return pc.if_else(absent, None, cells) if absent.true_count else cells


def _matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def cast_or_none(cells: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """The cells as that type, if all of them are one."""
    try:
        cells[:16].cast(kind)  # Failing on every cell of a chunk is slow.
        return cells.cast(kind)
    except pa.ArrowInvalid:
        return None


def _plain_numbers(cells: pa.Array, mark: str, tally: Tally) -> pa.Array | None:
    """The quick way, for cells that all are numbers with this mark and nothing else.

    Forms are then told apart only as far as ``decide`` needs it: one cell that proves the mark
    stands for all.
    """
    if mark == "." and (values := cast_or_none(cells, pa.int64())) is not None:
        tally.note("whole", cells, cells.is_valid())
        return values
    if mark == "," and pc.match_substring(cells, ".").true_count:
        return None
    values = cast_or_none(
        cells if mark == "." else pc.replace_substring(cells, ",", "."), pa.float64()
    )
    if values is None:
        return None
    proof = (
        f"{_SIGN}(?:[0-9]*[{mark}](?:[0-9]{{0,2}}|[0-9]{{4,}})|(?:0?|[0-9]{{4,}})[{mark}][0-9]+)"
    )
    for some in (cells[:16], cells):
        if (row := pc.index(_matches(some, f"{proof}{_POWER}?"), True).as_py()) >= 0:
            tally.counts[f"decimal {mark}"] += len(cells) - cells.null_count
            tally.first[f"decimal {mark}"] = row, cells[row].as_py()
            return values
    whole, unclear = (_matches(cells, _FORMS[form]) for form in ("whole", f"unclear {mark}"))
    tally.note("whole", cells, whole)
    tally.note(f"unclear {mark}", cells, unclear)
    tally.note(f"decimal {mark}", cells, pc.and_not(pc.match_substring(cells, mark), unclear))
    tally.note("power", cells, _matches(cells, _FORMS["power"]))
    return values
