import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tfsynth import Field, Like, infer_schema

FRAME = pd.DataFrame(
    {
        "age": np.arange(20, 80),
        "score": np.arange(60) * 37 % 60 / 4 + 0.25,
        "member": [True, True, False] * 20,
        "plan": ["free", "größer"] * 30,
        "name": [f"user{number}" for number in range(60)],
    }
)
EXPECTED = {
    "age": Field("int64", low=20, high=80),
    "score": Field("float64", low=0.251, high=15),
    "member": Field("bool", choices=(False, True), weights=(0.3333, 0.6667)),
    "plan": Field("string", choices=("free", "größer")),
    "name": Field("string", nbytes=6, unique=True),
}


def test_every_kind_of_table_gives_its_columns_types_ranges_and_categories():
    FRAME.to_csv("users.csv", index=False)
    FRAME.to_parquet("users.parquet")
    tables = [FRAME, FRAME.astype({"plan": "category"}), pl.from_pandas(FRAME), pa.table(FRAME)]
    for table in [*tables, FRAME.to_dict("list"), "users.csv", "users.parquet"]:
        assert infer_schema(table, keep="plan") == EXPECTED


def test_the_mock_of_a_table_has_its_columns_in_order_and_can_split_off_a_label():
    features, plans = Like(FRAME, label="plan", keep=True)[0]
    assert list(features) == ["age", "score", "member", "name"]
    assert set(plans) == {b"free", "größer".encode()}


def test_missing_cells_lists_and_other_column_types_are_described():
    table = pa.table(
        {
            "gaps": [1.5, None, float("nan"), 2.5],
            "none": [None] * 4,
            "vector": [[1, 2], [3, 4], [5, 6], [7, 8]],
            "tags": [["a"], None, ["a", "a"], []],
            "day": [datetime.date(1970, 1, day) for day in (2, 3, 4, 5)],
            "price": [decimal.Decimal(f"{whole}.50") for whole in range(4)],
            "point": [{"x": number} for number in range(4)],
            "deep": [[1, None]] * 4,
        }
    )
    with pytest.warns(UserWarning, match="'deep' is left out"):
        schema = infer_schema(table, keep=True)
    assert schema == {
        "gaps": Field("float64", low=1.51, high=2.49, present=0.5),
        "none": Field("bytes", present=0),
        "vector": Field("int64", (2,), 1, 9),
        "tags": Field("string", (-1,), choices=("a",), length=(1, 2), present=0.5),
        "day": Field("int64", low=1, high=5, unit="datetime64[D]"),
        "price": Field("float64", low=0.501, high=3.49),
        "point/x": Field("int64", low=0, high=4),
    }


def test_the_mock_of_mtcars_has_its_cylinders_and_none_of_its_cars(outside_data):
    path = outside_data / "tables/mtcars.csv"
    mock = Like(path).records(0, 200)
    assert set(mock["cyl"]) == {4, 6, 8}
    assert 10.4 <= mock["mpg"].min() < mock["mpg"].max() <= 33.9
    assert "Mazda" not in infer_schema(path).to_json()
