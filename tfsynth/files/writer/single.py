"""A file that is no set of records, replaced safely."""

import uuid
from typing import Any

from tfsynth import storage
from tfsynth.files.filenames import Target
from tfsynth.files.writer.staging import GATE, Staging
from tfsynth.storage.locks import Lock


def save(path: Any, data: bytes) -> None:
    """The file appears whole or not at all."""
    target = Target.of(storage.as_text(path))
    staging = Staging(target, uuid.uuid4().hex)
    storage.make_folder(target.folder)
    with storage.naming(str(target)), Lock(target.staged(GATE)):
        try:
            storage.make_folder(target.staging)
            staging.save(data, str(target))
            storage.remove(target.beside(target.manifest_name))
        finally:
            staging.clear()
