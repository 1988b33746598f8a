"""Rewrites the configuration of a saved model as the installed Keras reads it."""

import re
from typing import Any

import keras

import tfsynth
from tfsynth.model_files import connections

_MODELS = {
    "Sequential": ("keras", "Sequential"),
    "Functional": ("keras.src.models.functional", "Functional"),
    "Model": ("keras.src.models.functional", "Functional"),
}
_INNER_LAYERS = ("layer", "backward_layer", "cell", "cells", "layers")
# The weights are loaded and never trained, so these do not matter. Some have changed their names.
_FOR_TRAINING = ("_initializer", "_regularizer", "_constraint")
# Arguments that Keras 3 lacks. It finds the first ones out itself; the others must have this value.
_DERIVED = ("batch_input_shape", "input_length", "query_shape", "key_shape", "value_shape")
_REMOVED = {"time_major": False, "ragged": False, "renorm": False}
_WITHOUT_GROUPS = re.compile(r"(Separable|Depthwise)Conv.D|Conv.DTranspose")
_WITHOUT_EQUAL = re.compile(
    r"CuDNN.*|.*OpLambda|TensorFlowOpLayer|LocallyConnected.*|Thresholded.*"
)
_ONE_AXIS = ("BatchNormalization", "GroupNormalization")
_REBUILD = "Build the model in Keras 3, and load the weights into it."


def hard_sigmoid_of_keras_2(x: Any) -> Any:
    """The default gate up to Keras 2.2. Keras 3 gives that name to a slope of 1/6."""
    return keras.ops.clip(0.2 * x + 0.5, 0.0, 1.0)


class Translator:
    """Translates the configuration that Keras ``version`` wrote.

    Attributes:
        refusals: A sentence for each layer that cannot be loaded.
        has_masks: Whether a layer makes a mask.
    """

    def __init__(self, version: str) -> None:
        self.version = tuple(map(int, re.findall(r"\d+", version)[:2]))
        self.refusals: list[str] = []
        self.has_masks = False

    def translate(self, entry: Any) -> Any:
        """The entry of a layer or a model, or a list of entries, as a .keras file has them."""
        if isinstance(entry, list):
            return [self.translate(part) for part in entry]
        if isinstance(entry["config"], list):  # a Sequential model up to Keras 2.2.2
            entry["config"] = {"layers": entry["config"]}
        if not self._locate(entry):
            return entry
        config = entry["config"]
        for key in [key for key in config if key.endswith(_FOR_TRAINING)]:
            del config[key]
        if entry["class_name"] == "Sequential":
            _start_with_input(entry)
        _respell(entry)
        if self.version < (3,):
            self._keep_meaning_of_keras_2(entry)
        for key in filter(config.get, _INNER_LAYERS):
            config[key] = self.translate(config[key])
        self.has_masks |= _makes_mask(entry)
        return entry

    def _locate(self, entry: dict[str, Any]) -> bool:
        """Say in ``entry`` where its class is, and return whether that is one of Keras's."""
        kind, config = entry["class_name"], entry["config"]
        registered = entry.get("registered_name") or kind
        package = (entry.get("module", "keras") or "").partition(".")[0]
        if registered.startswith("tfsynth>"):
            getattr(tfsynth.channels, registered.partition(">")[2], None)  # which registers it
        if keras.saving.get_registered_object(registered):
            entry |= {"module": entry.get("module"), "registered_name": registered}
            return False
        if package in ("keras_hub", "keras_cv", "keras_nlp"):  # which Keras imports itself
            return False
        if kind == "Lambda" and (self.version < (3,) or "__lambda__" in str(config)):
            advice = "If you trust the file, load it in Python and use that model."
            self._refuse(entry, f"is Python code, which safe mode does not run. {advice}")
        elif self.version < (3,) and _WITHOUT_EQUAL.fullmatch(kind):
            self._refuse(entry, f"has no equal in Keras 3. {_REBUILD}")
        elif package in ("keras", "tf_keras") and (place := self._place(entry)):
            entry["module"], entry["class_name"] = place
            entry["registered_name"] = None
            return True
        else:
            advice = "In Python, pass the file's path inside a keras.saving.custom_object_scope."
            self._refuse(entry, f"is a custom class, whose code is not in the file. {advice}")
        return False

    def _place(self, entry: dict[str, Any]) -> tuple[str, str] | None:
        kind = entry["class_name"]
        if kind in _MODELS:
            return _MODELS[kind]
        if self.version >= (3,) and "module" in entry:
            return entry["module"], kind
        # An .h5 file tells the operation Add from the layer Add only by its arguments.
        if self.version >= (3,) and "trainable" not in entry["config"]:
            for operation in _operations(keras.Operation):
                if operation.__name__ == kind:
                    return operation.__module__, kind
        return ("keras.layers", kind) if hasattr(keras.layers, kind) else None

    def _keep_meaning_of_keras_2(self, entry: dict[str, Any]) -> None:
        kind, config = entry["class_name"], entry["config"]
        if kind != "Sequential":
            entry.pop("build_config", None)  # connecting the layers builds them
        for key in config.keys() & _removed(kind):
            reason = f"has {key}={config[key]}, which has no equal in Keras 3. {_REBUILD}"
            self._refuse(entry, reason)
        if kind == "Embedding" and "int" in str(config.get("dtype")):  # the type of its ids
            del config["dtype"]
        if kind in ("GRU", "GRUCell"):
            config.setdefault("reset_after", False)
        for key in ("activation", "recurrent_activation"):
            if config.get(key) == "hard_sigmoid":
                config[key] = keras.saving.serialize_keras_object(hard_sigmoid_of_keras_2)
        if kind == "TimeDistributed" and _makes_mask(config["layer"]):
            self._refuse(entry, f"makes a mask inside, which Keras 3 does not pass on. {_REBUILD}")
        if kind == "MultiHeadAttention" and self.has_masks and self.version < (2, 10):
            self._refuse(entry, f"ignored masks before Keras 2.10, and now does not. {_REBUILD}")

    def _refuse(self, entry: dict[str, Any], reason: str) -> None:
        name = entry["config"].get("name")
        self.refusals.append(f"Layer {name!r} ({entry['class_name']}) {reason}")


def _respell(entry: dict[str, Any]) -> None:
    """Change what Keras 2 wrote in another way, and leave out what it need not have said."""
    kind, config = entry["class_name"], entry["config"]
    if kind == "Functional":
        connections.from_keras_2(config)
    if kind == "InputLayer" and "batch_input_shape" in config:
        config["batch_shape"] = config["batch_input_shape"]
    neutral = [key for key, value in _removed(kind).items() if config.get(key) == value]
    if kind.startswith("SpatialDropout"):
        neutral += ["trainable", "noise_shape"]
    for key in (*_DERIVED, *neutral):
        config.pop(key, None)
    if isinstance(policy := config.get("dtype"), dict) and policy["class_name"] == "Policy":
        config["dtype"] = policy["config"]["name"]
    if kind in _ONE_AXIS and isinstance(config["axis"], list) and len(config["axis"]) == 1:
        (config["axis"],) = config["axis"]


def _removed(kind: str) -> dict[str, Any]:
    return _REMOVED | ({"groups": 1} if _WITHOUT_GROUPS.fullmatch(kind) else {})


def loss_of(saved: Any) -> Any:
    """The ``loss`` argument of ``compile``, from what any version saved of it."""
    if isinstance(saved, list):
        return [loss_of(part) for part in saved]
    if not isinstance(saved, dict):
        return saved
    if "class_name" not in saved:
        return {name: loss_of(part) for name, part in saved.items()}
    kind, config = saved["class_name"], saved["config"]
    if kind == "__tuple__":
        return loss_of(config["value"] if isinstance(config, dict) else config)
    if kind == "function" and hasattr(keras.losses, config):
        return config
    if not hasattr(keras.losses, kind):
        return keras.saving.deserialize_keras_object({"registered_name": kind} | saved)
    options = {key: x for key, x in config.items() if key not in ("fn", "reduction")}
    return getattr(keras.losses, kind).from_config(options)


def _makes_mask(entry: dict[str, Any]) -> bool:
    config = entry["config"]
    is_masking_zero = isinstance(config, dict) and config.get("mask_zero", False)
    return entry["class_name"] == "Masking" or is_masking_zero


def _operations(base: Any) -> list[type]:
    """The classes behind ``keras.ops``."""
    direct: list[type] = [
        each for each in base.__subclasses__() if not issubclass(each, keras.Layer)
    ]
    return direct + [below for parent in direct for below in _operations(parent)]


def _start_with_input(entry: dict[str, Any]) -> None:
    """Give a Sequential model its InputLayer and its shape, wherever the file has kept them."""
    config = entry["config"]
    first = config["layers"][0]
    shape = _input_shape(entry) or config.get("build_input_shape")
    if not isinstance(shape, list):
        return
    if first["class_name"] != "InputLayer":
        inner = first["config"] if isinstance(first["config"], dict) else {}
        dtype = inner.get("dtype") if "batch_input_shape" in inner else None
        start = {"batch_shape": shape, "dtype": dtype or "float32", "name": "input"}
        config["layers"].insert(0, {"class_name": "InputLayer", "config": start})
    entry["build_config"] = {"input_shape": shape}


def _input_shape(entry: dict[str, Any]) -> Any:
    config = entry["config"]
    if entry["class_name"] in _MODELS:
        return _input_shape((config if isinstance(config, list) else config["layers"])[0])
    return config.get("batch_shape") or config.get("batch_input_shape")
