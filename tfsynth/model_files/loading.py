"""The two containers of a model: a zip archive, and an HDF5 file."""

import contextlib
import json
import os
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

import h5py
import keras
import numpy as np

from tfsynth import storage
from tfsynth.model_files import masks
from tfsynth.model_files.configs import Translator, hard_sigmoid_of_keras_2, loss_of

_HDF5_SUFFIXES = (".h5", ".hdf5")
_OUR_OBJECTS = {hard_sigmoid_of_keras_2.__name__: hard_sigmoid_of_keras_2}


def is_model_file(thing: Any) -> bool:
    """Whether ``thing`` is a path for ``load``, and not one of an HDF5 file of other data."""
    if not isinstance(thing, str | os.PathLike):
        return False
    path = storage.as_text(thing)
    name = storage.without_query(path).lower()
    if not name.endswith(_HDF5_SUFFIXES) or not storage.exists(path):
        return name.endswith((".keras", *_HDF5_SUFFIXES))
    with contextlib.suppress(OSError), storage.open_read(path) as stream, h5py.File(stream) as file:
        return "model_config" in file.attrs or _holds_weights(file)
    return True  # it is damaged, which `load` will say


def load(path: str | os.PathLike[str], with_loss: bool = True) -> keras.Model:
    """The model in a file, which computes what it did in the Keras that saved it.

    It is not for training: of how it was compiled, at most the loss comes back.
    """
    path = storage.as_text(path)
    if storage.is_folder(path):
        raise ValueError(
            f"{path} is a folder, not a model file. If it is a SavedModel of Keras 2, load it "
            'with the package tf-keras and call model.save("model.h5").'
        )
    if not storage.exists(path):
        raise FileNotFoundError(f"There is no model file {path!r}.")
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        # Keras goes by the suffix, but up to version 2.12 it wrote HDF5 under the name .keras.
        copy = os.path.join(folder, "model.h5")
        with storage.open_read(path) as stream, open(copy, "wb") as file:
            shutil.copyfileobj(stream, file)
        if h5py.is_hdf5(copy):
            model, training = _load_hdf5(copy, path)
        elif zipfile.is_zipfile(copy):
            model, training = _load_archive(copy, path)
        else:
            raise ValueError(
                f"{path} is not a .keras file or an .h5 file, or it is cut short. "
                'Save one with model.save("model.keras").'
            )
    if with_loss and "loss" in training:
        with _explained(f"the loss of {path}"):
            keras.Model.compile(model, loss=loss_of(training["loss"]))
    return model


def _load_hdf5(path: str, shown: str) -> tuple[keras.Model, dict[str, Any]]:
    with _explained(shown), h5py.File(path) as file:
        text, version = file.attrs.get("model_config"), file.attrs.get("keras_version", "1")
        training = json.loads(file.attrs.get("training_config", "{}"))
        holds_weights = _holds_weights(file)
    if text is None and holds_weights:
        raise ValueError(
            f"{shown} holds weights alone, without the model's layers. Build the model in Python, "
            'call its load_weights, and use that model or save it with model.save("model.keras").'
        )
    if text is None:
        raise ValueError(f"{shown} is an HDF5 file, but there is no Keras model in it.")
    translator, config = _translated(text, version, shown)
    # Not load_model, which ignores safe mode for this format before Keras 3.11.3.
    with _explained(shown):
        model = keras.saving.deserialize_keras_object(config, _OUR_OBJECTS, safe_mode=True)
        # Keras 3.5 cannot load by name, so that is asked for only where order would not do.
        model.load_weights(path, by_name=not _has_order_of(model, path))
        return _with_old_rules(model, translator), training


def _load_archive(path: str, shown: str) -> tuple[keras.Model, dict[str, Any]]:
    with _explained(shown), zipfile.ZipFile(path) as archive:
        text = archive.read("config.json")
        version = json.loads(archive.read("metadata.json"))["keras_version"]
    translator, config = _translated(text, version, shown)
    with _explained(shown):
        _copy_with_config(path, f"{path}.keras", config)
        model = keras.saving.load_model(
            f"{path}.keras", _OUR_OBJECTS, compile=False, safe_mode=True
        )
        return _with_old_rules(model, translator), config.get("compile_config") or {}


def _has_order_of(model: keras.Model, path: str) -> bool:
    ours = [layer.name for layer in model.layers if layer.weights]
    with h5py.File(path) as file:
        names = np.asarray(file["model_weights"].attrs.get("layer_names", [])).tolist()
    theirs = [name.decode() if isinstance(name, bytes) else name for name in names]
    return ours == [name for name in theirs if name in ours]


def _with_old_rules(model: keras.Model, translator: Translator) -> keras.Model:
    return masks.as_saved(model, translator.version) if translator.has_masks else model


def _holds_weights(file: h5py.File) -> bool:
    return "layer_names" in file.attrs or "vars" in file


def _translated(text: str | bytes, version: str | bytes, shown: str) -> tuple[Translator, Any]:
    translator = Translator(version.decode() if isinstance(version, bytes) else version)
    if translator.version < (2,):
        raise ValueError(f"{shown} is from Keras 1. Load it in Keras 2, and save it again.")
    with _explained(shown):
        config = translator.translate(json.loads(text))
    if translator.refusals:
        lines = "".join(f"\n- {refusal}" for refusal in dict.fromkeys(translator.refusals))
        raise ValueError(f"Cannot load {shown}:{lines}")
    return translator, config


def _copy_with_config(path: str, target: str, config: Any) -> None:
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(target, "w") as new:
        new.writestr("config.json", json.dumps(config))
        for member in old.infolist():
            if member.filename != "config.json":
                with old.open(member) as source, new.open(member, "w") as copy:
                    shutil.copyfileobj(source, copy)


@contextlib.contextmanager
def _explained(shown: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a damaged file raises nearly anything
        cause = " ".join(str(error).rpartition("Exception encountered: ")[2].split())
        raise ValueError(f"Keras {keras.__version__} cannot load {shown}: {cause[:400]}") from error
