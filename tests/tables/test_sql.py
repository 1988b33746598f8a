import contextlib
import sqlite3
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from tests.tables.previews import preview_table
from tfsynth import SQL, Sample
from tfsynth.tables.kinds import open_table

URL = "sqlite:///t.db"


def execute(script):
    with contextlib.closing(sqlite3.connect("t.db")) as connection:
        connection.executescript(script)


def fill(rows, definition="id INTEGER PRIMARY KEY, x REAL, y", cells="3 * n, n, n % 2"):
    execute(
        f"CREATE TABLE t ({definition}); WITH RECURSIVE c(n) AS (SELECT 0 UNION ALL SELECT n + 1 "
        f"FROM c WHERE n + 1 < {rows}) INSERT INTO t SELECT {cells} FROM c ORDER BY n DESC"
    )


@pytest.mark.parametrize(
    ("definition", "cells"),
    [
        ("id INTEGER PRIMARY KEY, x, y", "n - 7, n, 0"),
        ("id BIGINT PRIMARY KEY, x, y", "n * n, n, 0"),
        ("id TEXT PRIMARY KEY, x, y", "printf('%05d', n), n, 0"),
        ("a, x, b, PRIMARY KEY (b, a)", "n % 10, n, n / 10"),
    ],
)
def test_rows_are_in_the_order_of_the_primary_key(definition, cells):
    fill(3000, definition, cells)
    wanted = np.arange(1, 3000, 2)
    taken = pa.concat_tables(open_table(SQL(URL, "t")).take(wanted, ["x"]))
    assert taken["x"].to_pylist() == wanted.tolist()


def test_names_are_quoted_and_never_run():
    table, column = 't"; DROP TABLE kept; --', "select :x %s %(y)s ? 'é\""
    quoted = ['"' + name.replace('"', '""') + '"' for name in (table, column)]
    execute("CREATE TABLE kept (a); CREATE TABLE {} ({}, y); ".format(*quoted))
    execute(f"INSERT INTO {quoted[0]} VALUES (2, 0), (1, 1)")
    for buffer in (1, 100):
        source = Sample(SQL(URL, table, key=column), buffer=buffer)
        assert sorted(source[0][0].ravel()) == [1, 2]
    execute("SELECT * FROM kept")


def test_a_query_may_hold_colons_percent_signs_and_a_last_comment():
    fill(3)
    query = "with a as (select x, '5% :b' AS y from t where 'ab' like 'a%') select * from a -- all"
    assert preview_table(SQL(URL, query), 1).to_pylist() == [{"x": 0, "y": "5% :b"}]


def test_a_type_is_not_settled_by_the_first_rows():
    fill(1500, "id INTEGER PRIMARY KEY, x, y", "n, iif(n < 1200, NULL, 2), iif(n < 1499, 1, 0.5)")
    x, y = Sample(SQL(URL, "t"), features=["x"], missing=0).records(0, 1500)
    assert (x.sum(), y.sum()) == (600, 1499.5)


@pytest.mark.parametrize("row", [5, 1400])
def test_a_stray_word_is_named_with_its_key(row):
    fill(1500)
    execute(f"UPDATE t SET x = 'oops' WHERE id = {3 * row}")
    with pytest.raises(
        ValueError, match=rf"row {row:,} \(id = {3 * row}\), column 'x' holds 'oops'"
    ):
        Sample(SQL(URL, "t"))


@pytest.mark.parametrize("table", ["t", "SELECT * FROM t"])
@pytest.mark.parametrize(
    "change",
    [
        "UPDATE t SET x = x + 1e-3 WHERE id = 30",
        "DELETE FROM t WHERE id = 30",
        "INSERT INTO t VALUES (1, 1, 1)",
        "PRAGMA journal_mode = WAL; UPDATE t SET y = 1 - y",
    ],
)
def test_a_changed_table_is_an_error_but_other_writes_are_not(table, change):
    fill(40)
    opened, rows = open_table(SQL(URL, table)), np.array([0, 39])
    before = list(opened.take(rows, ["x", "y"]))
    execute("CREATE TABLE metrics (loss); INSERT INTO metrics VALUES (1)")
    assert list(opened.take(rows, ["x", "y"])) == before
    execute(change)
    with pytest.raises(RuntimeError, match="has changed"):
        list(opened.take(rows, ["x", "y"]))


def test_a_query_whose_order_varies_is_an_error():
    fill(40)
    opened = open_table(SQL(URL, "SELECT * FROM t ORDER BY random()"))
    list(opened.scan(["x"]))
    with pytest.raises(RuntimeError, match="has changed"):
        list(opened.scan(["x"]))


def test_mistakes_are_named():
    fill(4)
    for sql, error, message in [
        (SQL("sqlite:///absent.db", "t"), FileNotFoundError, "no database at"),
        (SQL("sqlite://", "t"), ValueError, "new, empty database"),
        (SQL("sqlight:///t.db", "t"), ValueError, "knows no database 'sqlight'"),
        (SQL(URL, "tt"), ValueError, "no table 'tt'. Did you mean 't'"),
        (SQL(URL, "DELETE FROM t"), ValueError, "no table"),
        (SQL(URL, "SELECT z FROM t"), ValueError, "no such column: z"),
        (SQL(URL, "t", key="idd"), ValueError, "Did you mean 'id'"),
        (SQL(URL, "t", key="y"), ValueError, "must tell all rows apart, but y = 0"),
        (SQL(URL, "SELECT * FROM t WHERE 0"), ValueError, "has no rows"),
    ]:
        with pytest.raises(error, match=message):
            Sample(sql)
    assert not Path("absent.db").exists()


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ann:hunter2@127.0.0.1/shop",
        "postgresql://ann@corp:hunter2@/:x@127.0.0.1/shop",
        "postgresql://127.0.0.1/shop?user=ann&password=hunter2&sslmode=require",
        "mssql+pyodbc:///?odbc_connect=UID%3Dann%3BPWD%3Dhunter2",
    ],
)
def test_no_display_holds_a_password(url):
    sql = SQL(url, "<b>")
    assert "hunter2" not in repr(sql) + str(sql.options()) + sql._repr_html_()
    assert "<b></b>" not in sql._repr_html_() and "&lt;b&gt;" in sql._repr_html_()
