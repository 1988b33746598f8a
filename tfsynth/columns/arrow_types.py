"""How Arrow's types and the types of fields stand for each other."""

import re

import pyarrow as pa

from tfsynth.columns.field import StoredField
from tfsynth.columns.leaves import MOST_LEVELS, too_deep

_PLAIN_EXTENSIONS = ("arrow.uuid", "arrow.json", "arrow.bool8", "arrow.fixed_shape_tensor")
_LISTS = ("list", "large_list", "fixed_size_list", "list_view", "large_list_view")


def is_list(kind: pa.DataType) -> bool:
    return _family(kind) in _LISTS


def is_text(kind: pa.DataType) -> bool:
    """Whether it is text or bytes, in any of Arrow's layouts for them."""
    return "string" in _family(kind) or "binary" in _family(kind)


def check_levels(name: str, kind: pa.DataType) -> None:
    """Refuse lists and structs that are nested too deeply to take apart."""
    level = [kind]
    for _ in range(MOST_LEVELS + 1):
        level = [each.field(at).type for each in level for at in range(each.num_fields)]
        if not level:
            return
    raise too_deep(name)


def nesting(kind: pa.DataType) -> tuple[tuple[int, ...], pa.DataType]:
    """The size of each level of lists, or -1 if it is not fixed, and the type of their items."""
    if isinstance(kind, pa.FixedShapeTensorType) and not _is_permuted(kind):
        return tuple(kind.shape), kind.value_type
    if isinstance(kind, pa.BaseExtensionType) and _is_plain(kind):
        return ((), pa.bool_()) if is_bool8(kind) else nesting(kind.storage_type)
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return nesting(kind.value_type)
    if not is_list(kind):
        return (), kind
    inner, leaf = nesting(kind.value_type)
    return (getattr(kind, "list_size", -1), *inner), leaf


def is_bool8(kind: pa.BaseExtensionType) -> bool:
    return kind.extension_name == "arrow.bool8"


def stored_type(leaf: pa.DataType) -> tuple[str, str | None] | None:
    """A field's type and, for times, the NumPy type that it counts in. None if no field fits."""
    if pa.types.is_boolean(leaf) or pa.types.is_integer(leaf):
        return str(leaf), None
    if pa.types.is_floating(leaf):
        return f"float{leaf.bit_width}", None
    if "string" in _family(leaf) or pa.types.is_decimal(leaf):
        return "string", None
    if "binary" in _family(leaf) or pa.types.is_null(leaf):
        return "bytes", None
    if pa.types.is_date(leaf):
        return "int64", "datetime64[D]"
    if pa.types.is_timestamp(leaf):
        return "int64", f"datetime64[{leaf.unit}]"
    if pa.types.is_time(leaf) or pa.types.is_duration(leaf):
        return "int64", f"timedelta64[{leaf.unit}]"
    return None


def logical_type(leaf: pa.DataType) -> str | None:
    """The name of a type that its stored type and unit would not bring back."""
    tests = (pa.types.is_decimal, pa.types.is_time, pa.types.is_date64, pa.types.is_null)
    return str(leaf) if getattr(leaf, "tz", None) or any(test(leaf) for test in tests) else None


def leaf_type(field: StoredField) -> pa.DataType:
    """The Arrow type of a field's values. This undoes ``stored_type`` and ``logical_type``."""
    if field.logical_type:
        leaf = _named_type(field.logical_type)
        if stored_type(leaf) == (field.type, field.unit):  # A schema may have changed the field.
            return leaf
    if field.unit == "datetime64[D]":
        return pa.date32()
    if found := re.fullmatch(r"(datetime|timedelta)64\[([mun]?s)\]", field.unit or ""):
        return (pa.timestamp if found[1] == "datetime" else pa.duration)(found[2])
    return pa.type_for_alias({"bytes": "binary", "bfloat16": "float32"}.get(field.type, field.type))


def _named_type(name: str) -> pa.DataType:
    if zoned := re.fullmatch(r"timestamp\[(\w+), tz=(.*)\]", name):
        return pa.timestamp(*zoned.groups())
    if decimal := re.fullmatch(r"(decimal\d+)\((\d+), (-?\d+)\)", name):
        return getattr(pa, decimal[1], pa.decimal256)(int(decimal[2]), int(decimal[3]))
    return pa.type_for_alias(name)


def _family(kind: pa.DataType) -> str:
    return str(kind).partition("<")[0].partition("[")[0]


def _is_plain(kind: pa.BaseExtensionType) -> bool:
    """Whether its storage holds all that it means. Hugging Face's arrays are lists of lists."""
    name = kind.extension_name
    return (name in _PLAIN_EXTENSIONS or name.startswith("datasets.")) and not _is_permuted(kind)


def _is_permuted(kind: pa.BaseExtensionType) -> bool:
    order = getattr(kind, "permutation", None) or []
    return order != sorted(order)
