"""Files on local disks and at URLs: one interface, atomic saving, locks and pipes."""

# ruff: noqa: F401
from tfsynth.storage.atomic import save
from tfsynth.storage.filesystem import (
    ATTEMPTS,
    exists,
    glob,
    is_folder,
    list_folder,
    make_folder,
    naming,
    open_read,
    read_bytes,
    remove,
    remove_folder,
    retried,
    size,
    stamp,
    sync_folder,
)
from tfsynth.storage.location import Location, protected, redacted, revealed, scrubbed
from tfsynth.storage.paths import (
    absolute,
    as_text,
    counting_order,
    hadoop_url,
    is_local,
    is_pattern,
    join,
    split,
    without_query,
)
