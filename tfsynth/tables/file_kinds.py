"""Tells what kind of table a file holds, or why it is none."""

import re
from typing import IO

from tfsynth import storage
from tfsynth.formats import foreign, registry
from tfsynth.tables.paths import File, kind_by_suffix

_HEAD_BYTES, _LONGEST_LINE = 4096, 64 << 20
_ARROW_STARTS = (b"ARROW1", b"\xff\xff\xff\xff")
_OLD_OFFICE_START = b"\xd0\xcf\x11\xe0"
_IN_A_WORKBOOK = re.compile(rb"xl/|\[Content_Types\]\.xml|opendocument\.spreadsheet")
_JSON = re.compile(r'\{\s*("([^"\\]|\\.)*"\s*:|\})|\[\s*[{\[]')
_MARKUP = re.compile(r"<(\?xml|!doctype|!--|html|head|body|table|svg)\b", re.IGNORECASE)
_OTHER_TEXT = re.compile(
    r"\.(json|ipynb|ya?ml|toml|ini|cfg|xml|html?|md|rst|tex|pdf|py|js|sh|sql|idx|index)$",
    re.IGNORECASE,
)


def kind_of(file: File, said_csv: bool = False) -> str:
    """One of the keys of ``SUFFIXES``. The name decides only if the content does not."""
    named = kind_by_suffix(file.path)
    with storage.open_read(file.path) as stream:
        head = stream.read(max(_HEAD_BYTES, registry.HEAD_BYTES))
    if head.startswith(b"PAR1"):
        return "Parquet"
    if registry.by_content(head)[0] or (registry.by_name(file.path) and not named):
        raise ValueError(
            f"{file.name} is a record file, not a table. Open it with tfsynth.Records, or make a "
            "table of it with tfsynth.to_table."
        )
    if head.startswith(_ARROW_STARTS):
        return "Arrow"
    if head.startswith(_OLD_OFFICE_START) or (head[:2] == b"PK" and _IN_A_WORKBOOK.search(head)):
        return "workbook"
    if said_csv:
        return "CSV"
    if named in ("Parquet", "Arrow", "workbook"):
        return named
    return _kind_of_text(file, head, named)


def _kind_of_text(file: File, head: bytes, named: str | None) -> str:
    from tfsynth.tables import text

    with text.decompressed(file) as stream:
        first = stream.read(_HEAD_BYTES)
        start = text.decoded_start(first).lstrip()
        if _JSON.match(start):
            if start[0] == "{" and (named == "JSON Lines" or _has_lines(file, first, stream)):
                return "JSON Lines"
            raise ValueError(
                f"{file.name} is one JSON document, and not JSON Lines, with an object on each "
                "line. Load it with pandas.read_json, and pass the frame."
            )
    if _MARKUP.match(start):
        raise ValueError(f"{file.name} is HTML or XML, not a table. Is it a web page in its place?")
    if head.startswith(b"version https://git-lfs") or not (named or text.is_text(first)):
        what = foreign.describe(head, None) if head else "empty."
        raise ValueError(f"{file.name} is {what or 'no table of any kind that tfsynth reads.'}")
    if not named and (suffix := _OTHER_TEXT.search(storage.without_query(file.path))):
        raise ValueError(
            f"{file.name} is no table, by its suffix {suffix[0]}. Pass tfsynth.CSV(path) if it is "
            "one, or tfsynth.TextLines(path) for a record of each line."
        )
    return named or "CSV"


def _has_lines(file: File, first: bytes, stream: IO[bytes]) -> bool:
    """Whether a whole object is on the first line. In a ``.json`` file, another must follow."""
    line, _, rest = (first + stream.readline(_LONGEST_LINE)).strip().partition(b"\n")
    goes_on = (rest + stream.read(64)).strip().startswith(b"{")
    return line.rstrip().endswith(b"}") and (goes_on or ".json" not in file.name.lower())
