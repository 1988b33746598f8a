"""Reads a CSV column so that no digit is lost, as an export needs."""

from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from tfsynth.tables.backends.base import is_sign
from tfsynth.tables.backends.csv.cells import MISSING_WORDS, Reading, Tally, cast_or_none
from tfsynth.tables.descriptions import CSV

_CODE = "^[-+]?0[0-9xX]"  # such as a postcode, whose leading zero a number would lose
_LONG = "^[-+]?[0-9]{16,}$"  # which a float may round


@dataclass
class Traits:
    """What any cell of a column has shown."""

    found: set[str] = field(default_factory=set)

    def note(self, cells: pa.Array, options: CSV) -> None:
        """Add the traits of these cells. Several threads may do so at once."""
        cells = pc.utf8_trim_whitespace(cells)
        blank = pc.is_in(cells, pa.array(["", *(options.missing_values or ())]))
        cells = cells.filter(pc.invert(blank)) if blank.true_count else cells
        long = cells.filter(pc.greater(pc.binary_length(cells), 15))
        long = pc.utf8_ltrim(long.filter(pc.match_substring_regex(long, _LONG)), "+")
        shown = {
            "blank": blank.true_count,
            "missing word": pc.is_in(cells, pa.array([*MISSING_WORDS, "NAN", "-nan"])).true_count,
            "code": pc.match_substring_regex(cells, _CODE).true_count,
            "negative": pc.starts_with(cells, "-").true_count,
            "long": len(long),
            "beyond int64": cast_or_none(long, pa.int64()) is None,
            "beyond uint64": cast_or_none(long, pa.uint64()) is None,
        }
        self.found.update([trait for trait, holds in shown.items() if holds])

    def reading(self, usual: Reading) -> Reading:
        """The usual reading, unless that would change a value."""
        if usual.type not in (pa.int64(), pa.float64()):
            return usual
        if "code" in self.found or ("long" in self.found and usual.type == pa.float64()):
            return Reading(pa.string())
        if "beyond int64" in self.found:
            signed = self.found & {"negative", "beyond uint64"}
            return Reading(pa.string() if signed else pa.uint64(), usual.decimal)
        return usual

    def has_nulls(self, reading: Reading) -> bool:
        """Whether that reading gives any null."""
        words_count = reading.type != pa.string()
        return "blank" in self.found or (words_count and "missing word" in self.found)


def is_text(tally: Tally) -> bool:
    """Whether a column that is not all numbers has text, rather than numbers that are unclear."""
    return bool(tally.counts["word"] or tally.counts["with unit"] or tally.counts["boolean"])


def looks_like_damaged_numbers(name: str, tally: Tally) -> bool:
    """Whether such a column seems to hold amounts and a stray cell, rather than codes."""
    word = tally.first.get("word", (0, None))[1]
    fractions = tally.counts["decimal ."] or tally.counts["decimal ,"]
    return word is not None and bool(fractions or word == name or is_sign(word))
