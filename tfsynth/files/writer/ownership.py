"""Which of a folder's files a write may replace or remove."""

import os
from collections.abc import Collection

from tfsynth import storage
from tfsynth.files.filenames import Target, header_siblings, target_names
from tfsynth.files.folder import Folder
from tfsynth.formats.base import Format, numbered


def own_files(
    folder: Folder, target: Target, format: Format, new: Collection[str], with_manifest: bool
) -> list[str]:
    """The target's files in the folder. Raises if one of the ``new`` names is another set's."""
    present, listed = set(folder.names), folder.files_of(target.name)
    manifest = folder.sound_manifest(target.name)
    # A manifest says which files are the set. Without one, readers go by names, so we must too.
    shards = [] if manifest and with_manifest else target.shards_among(folder.names)
    indexes = {format.index_name(shard) for shard in shards} & present - listed
    ours = {
        *listed,
        *shards,
        *new,
        *(name for name in indexes if _is_index(folder.join(name), format)),
    }
    certain = manifest.files if manifest and not manifest.renamed_from else ()
    doubtful = {name for name in ours & present if name not in certain} - {target.manifest_name}

    # Reading every manifest in a large folder is slow, and usually the names tell which matter.
    likely = {each for name in ours for each in target_names(name)}
    everyone = doubtful or target.template is not None
    others = [name for name in folder.set_names if everyone or name in likely]
    taken = {file: name for name in others if name != target.name for file in folder.files_of(name)}
    for name in sorted(doubtful):
        siblings = [] if name in taken or numbered(name) else header_siblings(folder.join(name))
        if name in siblings and not target.has_shards(siblings) and name not in listed:
            files = [*siblings, *map(format.index_name, siblings)]
            taken |= dict.fromkeys(files, siblings[0])
    for name in new:
        if name in taken:
            raise FileExistsError(
                f"Writing {target} would replace {name}, which is a file of the set "
                f"{taken[name]}. Choose another name, or remove that set first."
            )
    ours = ours.difference(taken) | {target.manifest_name}
    found = [name for name in folder.names if name in ours]
    for name in found if storage.is_local(target.staging) else []:
        if storage.is_folder(folder.join(name)):
            shown = target.shown(folder.join(name))
            raise IsADirectoryError(f"{shown} is a folder; name a file in it.")
    return found


def _is_index(path: str, format: Format) -> bool:
    """Whether this is an index, which would be wrong once its shard is replaced."""
    if storage.is_folder(path):
        return False
    with storage.open_read(path) as file:
        return format.recognises_index(file.read(64))


def followed(target: Target, format: Format) -> Target:
    """A link to a set of one file stands for that set, whose manifest and index must change too."""
    link = target.beside(target.name)
    if not storage.is_local(link) or not os.path.islink(link):
        return target
    real = Target.of(os.path.realpath(link))
    indexed = [os.path.exists(each.beside(format.index_name(each.name))) for each in (real, target)]
    return real if os.path.exists(real.manifest_path) or indexed == [True, False] else target


def _linked_set(path: str) -> Target | None:
    """If this is a symbolic link to a file that a manifest or a marker lists, that file's set."""
    if not os.path.islink(path):
        return None
    place, name = os.path.split(os.path.realpath(path))
    owners = Folder.for_reading(place).owners(name)
    return Target(place, owners[0]) if owners else None


def check_links(target: Target, old: Collection[str], written: Collection[str]) -> None:
    """Refuse to change only some files of another set by writing through links to them."""
    for name in sorted(set(old).intersection(written)):
        if other := _linked_set(target.beside(name)):
            links = {os.path.realpath(target.beside(each)) for each in written}
            files = Folder.for_reading(other.folder).files_of(other.name)
            if links == set(map(other.beside, files)):
                return  # Every file of that set is replaced, so it stays whole.
            raise FileExistsError(
                f"{target.shown(target.beside(name))} is a link to a file of the set {other}, "
                "which this write would damage. Write to that path, or remove the link."
            )
