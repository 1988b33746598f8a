import os
import pickle
import sqlite3

import pandas as pd
import pytest

from tfsynth import SQL, Sample
from tfsynth.testing import assert_same_records

FRAME = pd.DataFrame({"x": [1.0, 2.0, 3.0], "kind": ["a", "b", "a"], "y": [0, 1, 0]})


def in_sqlite(frame):
    with sqlite3.connect("t.db") as connection:
        frame.to_sql("t", connection, index=False, if_exists="replace")
    connection.close()
    return SQL("sqlite:///t.db", "t")


SAVED = {
    "csv": lambda frame: frame.to_csv("t.csv", index=False) or "t.csv",
    "parquet": lambda frame: frame.to_parquet("t.parquet") or "t.parquet",
    "sqlite": in_sqlite,
}


@pytest.mark.parametrize("kind", SAVED)
def test_a_pickle_names_no_backend_opens_anywhere_and_notices_a_change(kind, monkeypatch):
    table = SAVED[kind](FRAME)
    source = Sample(table, encoder=Sample(table, categorical=True).encoder)
    pickled = pickle.dumps(source)
    assert b"backends" not in pickled and b"EncodedColumn" not in pickled
    os.mkdir("elsewhere")
    with monkeypatch.context() as patch:
        patch.chdir("elsewhere")
        assert_same_records(pickle.loads(pickled)[0], source[0])
    SAVED[kind](FRAME.assign(x=[1.0, 2.0, 33.5]))
    with pytest.raises(RuntimeError, match="changed"):
        pickle.loads(pickled)
