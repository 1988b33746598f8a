"""MXNet's payload: an IRHeader of labels and two ids, and then a body such as a JPEG file."""

from dataclasses import replace
from typing import Any

import numpy as np

from tfsynth.columns.block import Block, bounds
from tfsynth.columns.field import Fields
from tfsynth.formats.buffers import Rows, Spans, array_piece, number_piece, windows
from tfsynth.formats.errors import refuse
from tfsynth.formats.fields import Lists
from tfsynth.formats.payloads.base import Payload, is_one_string, label_names
from tfsynth.formats.storing import flatten
from tfsynth.schema.types import FLOATS, INTEGERS, TEXT

_HEADER = np.dtype([("flag", "<u4"), ("label", "<f4"), ("id", "<u8"), ("id2", "<u8")])


class IRHeader(Payload):
    name = "mxnet"

    def plan(self, fields: Fields, structure: Any) -> Fields:
        ids = [n for n in ("id", "id2") if n in fields and fields[n].type in INTEGERS]
        labels = label_names(structure)
        bodies = [name for name in fields if name not in ids + labels]
        if len(bodies) != 1 or len(labels) > 1 or any(fields[name].shape for name in ids):
            raise ValueError(
                'payload="mxnet" stores (body, label), or a dict of "label", a body, and perhaps '
                f'"id" and "id2"; the data has {list(fields)}. Pick the fields with schema=, or '
                'use payload="example".'
            )
        body = fields[bodies[0]]
        if not body.encoding and not is_one_string(body.type, body.shape):
            raise ValueError(f'Field {bodies[0]!r} is not one string or array, as "mxnet" needs.')
        roles = {bodies[0]: ("data", body.encoding or ("bytes" if body.type in TEXT else "raw"))}
        roles |= {name: (name, "uint64") for name in ids}
        for name in labels:
            if fields[name].type not in (*FLOATS, *INTEGERS, "bool"):
                raise ValueError(f'The label {name!r} must hold numbers for payload="mxnet".')
            # Labels reach `encode` unrounded, so it can refuse those that float32 would change.
            roles[name] = ("label", "float64")
        return {
            name: replace(field, key=roles[name][0], encoding=roles[name][1], feature_list=False)
            for name, field in fields.items()
        }

    def encode(self, fields: Fields, block: Block, numbers: np.ndarray) -> Rows:
        count, lists = len(numbers), flatten(fields, block)
        if extra := set(lists) - {"data", "label", "id", "id2"}:
            raise ValueError(
                f'payload="mxnet" cannot store nested lists, which need {sorted(extra)}. '
                'Use payload="example".'
            )
        labels = lists.get("label", Lists(np.zeros(count), 1))
        counts = labels.each_count(count)
        with np.errstate(over="ignore"):
            values = labels.values.astype(np.float32)
        if not counts.all() or not np.array_equal(values, labels.values, equal_nan=True):
            name = next(name for name, field in fields.items() if field.key == "label")
            raise ValueError(
                f"The label {name!r} is empty or not exactly float32, which is all that payload="
                '"mxnet" holds. Cast it to float32 first, or use payload="example".'
            )
        several = counts > 1
        return Rows(
            count,
            number_piece(counts * several, "<u4"),
            number_piece(np.where(several, 0, values[bounds(counts)[:-1]]), "<f4"),
            number_piece(lists["id"].values if "id" in lists else numbers, "<u8"),
            number_piece(lists["id2"].values if "id2" in lists else 0, "<u8"),
            array_piece(values[np.repeat(several, counts)], counts * several, count),
            lists["data"].values,
        )

    def decode(self, payloads: Spans) -> dict[str, Lists]:
        data, starts = payloads.data, payloads.starts
        refuse(None, payloads.lengths < _HEADER.itemsize, "is shorter than an IRHeader.")
        headers = windows(data, f"V{_HEADER.itemsize}")[starts].view(_HEADER)
        listed = headers["flag"].astype(np.int64)
        body = _HEADER.itemsize + 4 * listed
        refuse(None, body > payloads.lengths, "declares more labels than it has bytes.")
        counts = np.maximum(listed, 1)
        labels = Spans(data, starts + np.where(listed, _HEADER.itemsize, 4), 4 * counts)
        return {
            "data": Lists(Spans(data, starts + body, payloads.lengths - body), 1),
            "id": Lists(headers["id"].copy(), 1),
            "id2": Lists(headers["id2"].copy(), 1),
            "label": Lists(labels.joined().view("<f4"), counts),
        }
