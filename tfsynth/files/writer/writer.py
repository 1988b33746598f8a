"""Carries out a plan: cuts it into shards, writes them and commits them, for any format."""

import dataclasses
import functools
import math
import numbers
import threading
import uuid
from collections.abc import Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfsynth import arguments, storage
from tfsynth.display import progress_bar
from tfsynth.files.filenames import Target, checked_template
from tfsynth.files.fileset import FileSet, file_set
from tfsynth.files.manifest import Manifest, Marker, ShardInfo
from tfsynth.files.writer import ownership, spark
from tfsynth.files.writer.commit import Transaction
from tfsynth.files.writer.identity import EarlierWrite, identity_of
from tfsynth.files.writer.plan import Plan, source_blocks
from tfsynth.files.writer.shard import write_shard
from tfsynth.formats.base import Destination
from tfsynth.storage.locks import Lock
from tfsynth.storage.pipes import open_pipe
from tfsynth.storage.spool import folder_near
from tfsynth.threads import usable_cores

_MOST_SHARDS = 1_000_000
_USUAL_WORKERS = 8


@dataclass(frozen=True)
class Settings:
    """The options of every sink that say where and how, rather than what."""

    shards: int = 1
    shard_size: int | str | None = None
    shard_name: str | None = None
    overwrite: bool = False
    manifest: bool = True
    resume: bool = False
    only: Iterable[int] | int | None = None
    workers: int | None = None
    spark: Any = None
    progress: bool | None = None

    def checked(self) -> "Settings":
        for name in ("overwrite", "manifest", "resume"):
            arguments.flag(**{name: getattr(self, name)})
        shards = arguments.integer(1, _MOST_SHARDS, shards=self.shards)
        if self.shard_size is not None and shards != 1:
            raise ValueError("Pass shards or shard_size, not both: each decides the other.")
        if self.shard_name is not None:
            checked_template(self.shard_name)
        size = None if self.shard_size is None else arguments.byte_count(shard_size=self.shard_size)
        workers = None if self.workers is None else arguments.positive(workers=self.workers)
        only: Any = [self.only] if isinstance(self.only, numbers.Real | str) else self.only
        if only is not None:
            only = sorted({arguments.integer(0, only=number) for number in only})
        return dataclasses.replace(self, shards=shards, shard_size=size, workers=workers, only=only)

    def parallel_options(self) -> list[str]:
        """Those given that need shards to be independent."""
        given = {
            "only": self.only is not None,
            "resume": self.resume,
            "spark": self.spark is not None,
        }
        return [name for name, used in given.items() if used]


def write_stream(plan: Plan, path: Any, settings: Settings) -> FileSet:
    needs = {
        "shards": settings.shards > 1 or settings.shard_size,
        "shard_name": settings.shard_name,
        "index": plan.format.indexed,
    }
    if not plan.format.streams:
        name = type(plan.format).__name__
        raise ValueError(f"{name} needs a file's name; it cannot go to a pipe or file object.")
    if given := settings.parallel_options() + [name for name, used in needs.items() if used]:
        raise ValueError(f"{given[0]} needs a file's name; a pipe or file object is one stream.")
    written = 0
    with open_pipe(path) as pipe, _bar(settings, plan.blocks.records) as bar:
        if plan.blocks.endless and pipe.keeps_everything:
            raise _endless()

        def advance(records: int) -> None:
            nonlocal written
            written += records
            bar.update(records)

        plan.encoder.write(plan.blocks.read(0, None), 0, Destination(pipe, None, [], 0), advance)
    return file_set([], plan.format, plan.final_layout(), written, pipe.bytes)


def write_files(
    plan: Plan, target: Target, settings: Settings, earlier: EarlierWrite | None
) -> FileSet:
    blocks = plan.blocks
    if blocks.endless:
        raise _endless()
    if settings.spark is not None:
        spark.check(settings.spark, target)
    given = target = dataclasses.replace(target, template=settings.shard_name)
    if settings.shards == 1 and not settings.shard_size and not settings.shard_name:
        target = ownership.followed(target, plan.format)
    plan, names, records = _fit(plan, target, settings)
    chosen = range(len(names)) if settings.only is None else list(settings.only)  # type: ignore[arg-type]
    if chosen and chosen[-1] >= len(names):
        raise ValueError(
            f"The option only lists shard {chosen[-1]}, but the shards are numbered 0 to "
            f"{len(names) - 1}."
        )
    custom = names != plan.format.shard_names(target.name, len(names))
    identity = identity_of(plan, names, custom, earlier)
    recipe, id = identity.recipe, identity.fingerprint
    files = names + [plan.format.index_name(name) for name in names if plan.format.indexed]
    name, shared = target.name if custom else None, settings.only is not None
    marker = Marker(id or uuid.uuid4().hex, recipe, len(names), files, [], shared, name=name)
    resumable = id is not None and len(names) > 1
    transaction = Transaction(target, plan.format, marker, resumable, settings.manifest)
    transaction.trusts_receipts = identity.covers_inputs
    with transaction.running(settings.overwrite, settings.resume):
        shards = _run(transaction, plan, records, chosen, settings)
        layout = plan.final_layout()
        if settings.only is None:
            known = blocks.payload is None or blocks.contents is not None
            manifest = Manifest(plan.format, layout if known else None, shards, recipe, id, name)
            transaction.commit(manifest)
            if given != target:  # Readers of the link look for a manifest beside it.
                if settings.manifest:
                    storage.save(given.manifest_path, manifest.to_bytes())
                else:
                    storage.remove(given.manifest_path)
    paths = [target.beside(shard.name) for shard in shards]
    if settings.only is not None:
        paths = [transaction.place_of(shard) or path for shard, path in zip(shards, paths)]
    totals = sum(shard.records for shard in shards), sum(shard.bytes for shard in shards)
    return file_set(list(map(target.shown, paths)), plan.format, layout, *totals)


def _endless() -> ValueError:
    return ValueError(
        "The data is endless, so the file would never be finished. Give the source a size, use "
        ".take(batches) on a Dataset, or write to a pipe."
    )


def _fit(plan: Plan, target: Target, settings: Settings) -> tuple[Plan, list[str], int]:
    """The plan with its format's sizes settled, the names of the shards, and the records."""
    format, fields, count = plan.encoder.format, plan.encoder.fields, settings.shards
    names = target.shard_names(format, count)
    if count == 1 and settings.shard_size is None and format.streams:
        return plan, names, plan.blocks.records or 0
    # Counting can take the whole of a stream, which must not be spent on a refusal.
    careful = not plan.blocks.repeatable and not settings.overwrite
    if careful and storage.exists(target.manifest_path):
        raise Transaction.exists(target, [target.name])
    records = plan.blocks.count(folder_near(target.manifest_path))
    if settings.shard_size is not None and records:
        sizes = np.concatenate(
            [format.record_bytes(fields, block) for block in plan.preview().blocks[:4]]
        )
        count = min(math.ceil(sizes.mean() * records / int(settings.shard_size)), records)
        if count > _MOST_SHARDS:
            raise ValueError(f"shard_size would give {count:,} shards; pass a larger one.")
        names = target.shard_names(format, count)
    if not format.streams:
        format = format.fitted(fields, plan.preview(), -(-records // count), names)
        plan = dataclasses.replace(
            plan, format=format, encoder=dataclasses.replace(plan.encoder, format=format)
        )
    return plan, names, records


def _bar(settings: Settings, total: int | None) -> Any:
    return progress_bar(settings.progress, total, "Writing", "records")


def _run(
    transaction: Transaction, plan: Plan, records: int, chosen: Sequence[int], settings: Settings
) -> list[ShardInfo]:
    blocks, write = plan.blocks, functools.partial(write_shard, transaction, plan.encoder)
    if settings.spark is not None:
        again = functools.partial(
            source_blocks, blocks.source, [blocks.payload] if blocks.payload else []
        )
        return spark.write_shards(settings.spark, transaction.target, write, again, records, chosen)
    workers = min(settings.workers or min(usable_cores(), _USUAL_WORKERS), len(chosen))
    total = blocks.records and blocks.records * len(chosen) // transaction.marker.shards
    stopping, counting = threading.Event(), threading.Lock()
    with _bar(settings, total) as bar:

        def advance(records: int) -> None:
            if stopping.is_set() and records > 0:
                raise CancelledError
            with counting:
                bar.update(records)

        def shard(number: int) -> ShardInfo:
            with Lock(transaction.target.staged(f"{number}.lock")):
                return write(blocks, records, number, advance)

        if workers < 2 or not blocks.repeatable:
            return list(map(shard, chosen))
        pool = ThreadPoolExecutor(workers, "tfsynth-shard")
        try:
            futures = [pool.submit(shard, number) for number in chosen]
            done = wait(futures, return_when=FIRST_EXCEPTION).done
            return [future.result() for future in futures if future in done]
        finally:
            stopping.set()
            pool.shutdown(cancel_futures=True)
