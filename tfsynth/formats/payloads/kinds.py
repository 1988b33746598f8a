"""The kinds of payload, and which of them some records hold."""

from collections.abc import Sequence

from tfsynth.formats.buffers import Spans
from tfsynth.formats.errors import BadRecords
from tfsynth.formats.payloads.base import Payload, Raw
from tfsynth.formats.payloads.example import Example
from tfsynth.formats.payloads.mxnet import IRHeader
from tfsynth.formats.payloads.sagemaker import Protobuf

PAYLOADS: dict[str, Payload] = {
    payload.name: payload for payload in (Protobuf(), Example(), IRHeader(), Raw())
}


def guessed(payloads: Spans, kinds: Sequence[str], listed: str | None) -> str:
    """Which of these kinds the payloads are. ``listed`` is the one that a manifest names."""
    if listed not in (None, "raw"):
        return str(listed)
    first = payloads[payloads.lengths > 0][:9]
    for name in ("protobuf", "example"):
        if name in kinds:
            votes = sum(_are(name, first[n : n + 1]) for n in range(len(first)))
            if votes and 2 * votes >= len(first):
                return name
    # Many things look like an IRHeader, so all must, and a sink's own bytes never do.
    return "mxnet" if "mxnet" in kinds and not listed and _are("mxnet", payloads) else "raw"


def _are(name: str, payloads: Spans) -> bool:
    try:
        PAYLOADS[name].decode(payloads)
        return PAYLOADS[name].recognises(payloads)
    except BadRecords:
        return False
