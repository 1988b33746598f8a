"""StringLookup, IntegerLookup, CategoryEncoding and TextVectorization."""

import codecs
import string
from typing import Any

import numpy as np
from keras import layers

from tfsynth.onnx.builder import Value, loop_body
from tfsynth.onnx.containers import inner_layers
from tfsynth.onnx.errors import UnsupportedLayerError, refusal
from tfsynth.onnx.registry import register_converter
from tfsynth.onnx.walker import Graph

_STRING_OPSET = 20  # the first with StringSplit and StringConcat
_SCATTER_ADD_OPSET = 16
_UNKNOWN = -1


@register_converter(layers.StringLookup, layers.IntegerLookup)
def _lookup(graph: Graph, layer: Any, x: Value) -> Value:
    _check_lookup(graph, layer, layer)
    if layer.invert:
        tokens, first = _vocabulary(layer)
        table = dict(enumerate(tokens, first))
        if layer.mask_token is not None:
            table[0] = layer.mask_token
        graph.note_tokens(x, list(range(layer.vocabulary_size() + 1)))
        return _mapped(graph, graph.cast(x, "int64"), table, layer.oov_token).with_shape(x.shape)
    graph.note_tokens(x, _test_tokens(layer))
    return _encoded_tokens(graph, layer, layer, _ids(graph, layer, x).with_shape(x.shape))


@register_converter(layers.CategoryEncoding)
def _category_encoding(graph: Graph, layer: Any, x: Value, count_weights: Any = None) -> Value:
    if layer.sparse or count_weights is not None:
        raise UnsupportedLayerError("it is sparse, or has count_weights")
    graph.note_tokens(x, list(range(layer.num_tokens)))
    ids, depth = graph.cast(x, "int64"), layer.num_tokens
    # Keras leaves out an id past the last token. It raises for a negative one that it must count,
    # as the graph does for an index past the column of those that are left out.
    ids = graph.op("Where", graph.op("Less", ids, 0), depth + 1, graph.op("Min", ids, depth))
    y = _encoded(graph, layer, ids.with_shape(x.shape), layer.output_mode, depth)
    return graph.cast(y, graph.float_type(layer))


@register_converter(layers.TextVectorization)
def _text_vectorization(graph: Graph, layer: Any, x: Value) -> Value:
    (lookup,) = (inner for inner in inner_layers(layer) if isinstance(inner, layers.StringLookup))
    options = layer.get_config()
    _check_text_options(graph, layer, options)
    _check_lookup(graph, layer, lookup)
    graph.note_tokens(x, _test_texts(lookup, options["split"] is not None))
    text = _standardized(graph, x, options["standardize"] or "")
    if options["split"] is None:
        ids = _ids(graph, lookup, text).with_shape(x.shape)
    else:
        ids = _word_ids(graph, lookup, text, options["ngrams"]).with_shape((x.shape[0], None))
    length = options["output_sequence_length"]
    if length is None:
        return _encoded_tokens(graph, layer, lookup, ids)
    padded = graph.op("Pad", ids, [0] * (2 * ids.rank - 1) + [length])
    return graph.slice(padded, -1, slice(length)).with_shape((*ids.shape[:-1], length))


def _check_lookup(graph: Graph, layer: Any, lookup: Any) -> None:
    if not _vocabulary(lookup)[0]:
        raise refusal(layer, "its vocabulary is empty", "Call adapt() or set_vocabulary() first.")
    is_text = isinstance(lookup, layers.StringLookup)
    hashes = is_text or getattr(lookup, "oov_method", "floormod") != "floormod"
    if lookup.sparse:
        raise _needs_split(graph, layer, "ONNX has no sparse outputs")
    if lookup.num_oov_indices > 1 and hashes and not lookup.invert:
        raise _needs_split(graph, layer, "ONNX lacks the hash that num_oov_indices above 1 needs")
    if is_text and codecs.lookup(lookup.encoding).name not in ("utf-8", "ascii"):
        raise _needs_split(graph, layer, f"ONNX strings are UTF-8, not {lookup.encoding}")


def _check_text_options(graph: Graph, layer: Any, options: dict[str, Any]) -> None:
    standardize, split = options["standardize"], options["split"]
    if callable(standardize) or callable(split):
        raise _needs_split(graph, layer, "ONNX cannot run its standardize or split function")
    if split == "character":
        raise _needs_split(graph, layer, "ONNX cannot split text into characters")
    if options["ragged"]:
        raise _needs_split(graph, layer, "ONNX has no ragged outputs")
    if options["ngrams"] and split is None:
        raise _needs_split(graph, layer, "it makes ngrams of text that it does not split")
    if (standardize or split) and graph.opset < _STRING_OPSET:
        raise refusal(
            layer,
            f"ONNX can change and split text only from opset {_STRING_OPSET} on",
            f"Pass opset={_STRING_OPSET} (--opset {_STRING_OPSET}), which needs onnxruntime 1.17 "
            f"or later. Or run this layer outside ONNX. {graph.how_to_split(layer)}",
        )


def _needs_split(graph: Graph, layer: Any, reason: str) -> UnsupportedLayerError:
    return refusal(layer, reason, f"Run this layer outside ONNX. {graph.how_to_split(layer)}")


def _vocabulary(lookup: Any) -> tuple[list[Any], int]:
    """The ordinary tokens, and the id of the first. The mask and unknown tokens come before."""
    kind = str if isinstance(lookup, layers.StringLookup) else int
    tokens = [kind(token) for token in lookup.get_vocabulary(include_special_tokens=False)]
    return tokens, lookup.vocabulary_size() - len(tokens)


def _depth(lookup: Any) -> int:
    return lookup.max_tokens if lookup.pad_to_max_tokens else lookup.vocabulary_size()


def _padding_id(lookup: Any) -> int:
    """The id of the mask token. The modes that count tokens drop an id past the last column."""
    return 0 if lookup.output_mode == "int" else _depth(lookup)


def _mapped(graph: Graph, x: Value, table: dict[Any, Any], default: Any) -> Value:
    keys, values = x.dtype, "string" if isinstance(default, str) else "int64"
    attributes = {
        f"keys_{keys}s": list(table),
        f"values_{values}s": list(table.values()),
        f"default_{values}": default,
    }
    graph.domains.setdefault("ai.onnx.ml", 2)
    return graph.op("LabelEncoder", x, dtype=values, domain="ai.onnx.ml", **attributes)


def _ids(graph: Graph, lookup: Any, x: Value) -> Value:
    x = x if isinstance(lookup, layers.StringLookup) else graph.cast(x, "int64")
    (tokens, first), buckets = _vocabulary(lookup), lookup.num_oov_indices
    table = {token: index for index, token in enumerate(tokens, first)}
    if lookup.mask_token is not None:
        table[lookup.mask_token] = _padding_id(lookup)
    if buckets == 1:
        return _mapped(graph, x, table, first - 1)
    ids = _mapped(graph, x, table, _UNKNOWN)
    unknown = graph.op("Equal", ids, _UNKNOWN)
    if buckets == 0:
        # Keras raises for an unknown token. ONNX has no assertion, but index 1 is out of range.
        return graph.op("Add", ids, graph.op("Gather", [0], graph.cast(unknown, "int64")))
    bucket = graph.op("Add", graph.op("Mod", x, buckets), first - buckets)
    return graph.op("Where", unknown, bucket, ids)


def _encoded_tokens(graph: Graph, layer: Any, lookup: Any, ids: Value) -> Value:
    if lookup.output_mode == "int":
        return ids
    y = _encoded(graph, layer, ids, lookup.output_mode, _depth(lookup))
    if lookup.output_mode != "tf_idf":
        return y
    weights = lookup.idf_weights.numpy()
    return graph.op("Mul", graph.cast(y, weights.dtype.name), weights).with_shape(y.shape)


def _encoded(graph: Graph, layer: Any, ids: Value, mode: str, depth: int) -> Value:
    """One-hot vectors, or for the other modes a vector for each row, as int64."""
    if mode == "one_hot":
        if ids.rank > 1 and ids.shape[-1] == 1:
            ids = graph.op("Squeeze", ids, [-1]).with_shape(ids.shape[:-1])
        hot = graph.op("Equal", graph.op("Unsqueeze", ids, [-1]), graph.op("Range", 0, depth, 1))
        return graph.cast(hot, "int64").with_shape((*ids.shape, depth))
    if ids.rank > 2:
        raise _needs_split(graph, layer, f"its input has {ids.rank} axes, and {mode} takes two")
    if graph.opset < _SCATTER_ADD_OPSET:
        advice = f"Pass opset={_SCATTER_ADD_OPSET} or higher."
        raise refusal(layer, f"opset {graph.opset} cannot count tokens", advice)
    shape = graph.op("Concat", graph.op("Shape", ids, end=-1), [depth + 1], axis=0)
    zeros, ones = graph.op("Expand", 0, shape), graph.op("Expand", 1, graph.op("Shape", ids))
    counts = graph.op("ScatterElements", zeros, ids, ones, axis=-1, reduction="add")
    counts = graph.slice(counts, -1, slice(depth))
    y = graph.op("Min", counts, 1) if mode == "multi_hot" else counts
    return y.with_shape((*ids.shape[:-1], depth))


def _standardized(graph: Graph, x: Value, standardize: str) -> Value:
    """Keras lowers only A to Z. ONNX's StringNormalizer lowers more, and depends on the locale."""
    replacements: dict[str, str] = {}
    if "lower" in standardize:
        replacements |= zip(string.ascii_uppercase, string.ascii_lowercase)
    if "strip_punctuation" in standardize:
        replacements |= dict.fromkeys(string.punctuation, "")
    for old, new in replacements.items():
        x = _replaced(graph, x, old, new)
    return x


def _replaced(graph: Graph, x: Value, old: str, new: str) -> Value:
    """ONNX cannot replace text, so this splits at ``old`` and joins the pieces in a loop."""
    pieces, counts = _split(graph, x, delimiter=old)
    with graph.subgraph() as nodes:
        index = graph.new_value("index", "int64").with_shape(())
        going = graph.new_value("going", "bool").with_shape(())
        before = graph.new_value("text", "string")
        between = graph.op("And", graph.op("Greater", index, 0), graph.op("Less", index, counts))
        after = before
        if new:
            after = graph.op("StringConcat", after, graph.op("Where", between, new, ""))
        after = graph.op("StringConcat", after, graph.op("Gather", pieces, index, axis=-1))
        results = [graph.op("Identity", going).with_shape(()), after]
    body = loop_body(graph, nodes, [index, going, before], results)
    most = graph.op("Gather", graph.op("Shape", pieces), -1)
    empty = graph.op("Expand", "", graph.op("Shape", x))
    return graph.op("Loop", most, np.True_, empty, dtype="string", body=body)


def _split(graph: Graph, x: Value, **attributes: Any) -> tuple[Value, Value]:
    """The pieces on a new last axis, filled up with empty strings, and how many each text has."""
    pieces, counts = graph.multiple("StringSplit", 2, x, **attributes)
    return pieces, Value(counts.name, "int64")


def _word_ids(graph: Graph, lookup: Any, text: Value, ngrams: Any) -> Value:
    """The ids of each text's words and ngrams, padded on the right to the longest row."""
    text = graph.op("Reshape", text, [-1])
    for space in "\t\n\v\f\r":  # onnxruntime splits at the space character alone
        text = _replaced(graph, text, space, " ")
    # An empty piece means padding, wherever it stands.
    words, _ = _split(graph, text)
    widths = range(1, ngrams + 1) if isinstance(ngrams, int) else ngrams or (1,)
    tokens = graph.op("Concat", *(_ngrams(graph, words, width) for width in widths), axis=1)
    ids = _ids(graph, lookup, tokens)
    real = graph.op("Not", graph.op("Equal", tokens, ""))
    ids = graph.op("Where", real, ids, _padding_id(lookup))
    if lookup.output_mode != "int":
        return ids
    # Move each row's ids to the front. A stable sort of the padding flags does that.
    real = graph.cast(real, "int64")
    longest = graph.reduce("Max", graph.reduce("Sum", real, [1]), [0], keepdims=True)
    _, order = graph.multiple("TopK", 2, real, longest, axis=1)
    return graph.op("GatherElements", ids, order, axis=1)


def _ngrams(graph: Graph, words: Value, width: int) -> Value:
    """Each run of ``width`` words with spaces between them, or "" if it reaches the padding."""
    if width == 1:
        return words
    parts = [graph.slice(words, 1, slice(i, i + 1 - width or None)) for i in range(width)]
    joined = parts[0]
    for part in parts[1:]:
        joined = graph.op("StringConcat", graph.op("StringConcat", joined, " "), part)
    return graph.op("Where", graph.op("Equal", parts[-1], ""), "", joined)


def _test_tokens(lookup: Any) -> list[Any]:
    """Inputs for verification: tokens from all over the vocabulary, padding and unknown ones."""
    tokens = _vocabulary(lookup)[0]
    tokens = tokens[:: max(1, len(tokens) // 8)] + tokens[-1:]
    if lookup.num_oov_indices:
        tokens += ["unknown?"] if isinstance(lookup, layers.StringLookup) else [-7, 123_457]
    return tokens if lookup.mask_token is None else [lookup.mask_token, *tokens]


def _test_texts(lookup: Any, splits: bool) -> list[str]:
    words = _test_tokens(lookup)[1:]
    if splits:
        words = [" ".join(words[start : start + 3 + start % 3]) for start in range(len(words))]
    return [*words, *(f"{text.title()},\t{text}!" for text in words[::2])]
