"""Which of a folder's files hold records, and which of those are read as one."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

from tfsynth import storage
from tfsynth.files.filenames import BESIDE_DATA, splits_named, target_names
from tfsynth.files.folder import OUR_FILE, Folder
from tfsynth.files.reader import scan
from tfsynth.files.reader.infer import Survey
from tfsynth.formats import registry
from tfsynth.formats.base import numbered, stem_and_suffix
from tfsynth.formats.errors import BadRecords, Damage
from tfsynth.formats.payloads.kinds import guessed
from tfsynth.storage.pipes import is_stream

T = TypeVar("T")

_REQUESTS_AT_ONCE = 16
_FIRST_BYTES = 1 << 16


def joined_sets(folder: Folder) -> dict[str, list[str]]:
    """The names of the sets and files that belong together, under a pattern for each group."""
    sets = {name for name in folder.set_names if folder.marker(name) or folder.has_manifest(name)}
    loose = [
        name
        for name in without_companions(folder.names)
        if not folder.owners(name) and sets.isdisjoint(target_names(name))
    ]
    families: dict[str, list[str]] = defaultdict(list)
    for name in sorted([*sets, *loose], key=storage.counting_order):
        whole = target_names(name)[0] if numbered(name) and name not in sets else name
        families[re.sub(r"\d+", "*", whole)].append(name)
    groups = [names for names in families.values() if not sets.isdisjoint(names)]
    others = [names for names in families.values() if sets.isdisjoint(names)]
    # One sound file speaks for its family, so that a damaged one is reported and not left out.
    holding = _for_each(
        folder, others, lambda names: any(holds_records(folder.join(name)) for name in names)
    )
    groups += _joined_by_fields(folder, [names for names, held in zip(others, holding) if held])
    found: dict[str, list[str]] = {}
    for names in groups:
        found[names[0] if _pattern_of(names) in found else _pattern_of(names)] = names
    return found


def _joined_by_fields(folder: Folder, families: list[list[str]]) -> list[list[str]]:
    """Join families of one split that have the same fields. Another suffix may be a copy."""
    if len(families) < 2:
        return families
    firsts = [names[0] for names in families]
    fields = _for_each(folder, firsts, lambda name: _first_fields(folder.join(name)))
    usual = next(filter(None, fields), None)
    groups: dict[tuple, list[str]] = defaultdict(list)
    for names, split, own in zip(families, splits_named(firsts), fields):
        suffix = re.sub(r"\d+", "", stem_and_suffix(names[0])[1])
        groups[split, suffix, own or usual] += names
    return [sorted(names, key=storage.counting_order) for names in groups.values()]


def _first_fields(path: str) -> frozenset[tuple[str, str]] | None:
    """The keys of a file's first records, each with its kind. Reading reports any damage."""
    runs = scan.scan(scan.Shard(path, piece_bytes=_FIRST_BYTES), None, Damage(path))
    with contextlib.suppress(ValueError, BadRecords):
        for format, records in runs:
            if format.payloads:
                format = format.with_payload(guessed(records.parts[0], format.payloads, None))
            survey = Survey()
            survey.add(survey.decode(replace(records, codec=format.codec)), len(records))
            return frozenset((key, field.encoding) for key, field in survey.layout().fields.items())
    return None


def _pattern_of(names: list[str]) -> str:
    if len(names) == 1:
        return names[0]
    start = _common_start(names).rstrip("0123456789")
    end = _common_start([name[len(start) :][::-1] for name in names])[::-1]
    return f"{start}*{end}"


def _common_start(names: list[str]) -> str:
    return os.path.commonprefix(names)  # noqa: RUF071  (they are no paths)


def _for_each(folder: Folder, items: list, look: Callable[..., T]) -> list[T]:
    if storage.is_local(folder.path or "."):
        return list(map(look, items))
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(look, items))


def without_companions(names: Collection[str]) -> list[str]:
    """Without manifests, markers and the indexes of other files, which need no look inside."""
    data = [name for name in names if not name.endswith(BESIDE_DATA)]
    known = {*data, *(os.path.splitext(name)[0] for name in data)}
    return [
        name
        for name in names
        if not OUR_FILE.fullmatch(name)
        and not (name.endswith(BESIDE_DATA) and os.path.splitext(name)[0].lstrip(".") in known)
    ]


def meant_by_wildcard(paths: Iterable[str]) -> list[str]:
    """The paths without the markers, indexes and the like that a wildcard also matches."""
    names = [(path, storage.split(path)[1]) for path in paths]
    kept = set(without_companions({name for _, name in names}))
    return [
        path
        for path, name in names
        if name in kept and (not _may_be_beside_data(name) or holds_records(path))
    ]


def _may_be_beside_data(name: str) -> bool:
    return name.startswith((".", "_")) or name.endswith(BESIDE_DATA)


def holds_records(path: str) -> bool:
    """Whether its content or its suffix says so."""
    name = storage.split(path)[1]
    by_name = bool(registry.by_name(name)) and not name.endswith(BESIDE_DATA)
    if name.startswith(".") and not by_name:  # such as a copy that rsync has not finished
        return False
    with contextlib.suppress(IsADirectoryError, FileNotFoundError):
        if not storage.is_folder(path) and not is_stream(path):
            if by_name and not name.startswith("._"):  # macOS keeps attributes in such files
                return True
            with storage.open_read(path) as file:
                return bool(registry.by_content(file.read(registry.HEAD_BYTES))[0])
    return False
