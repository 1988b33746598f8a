"""MariaDB and DuckDB as tables."""

from pathlib import Path

import pyarrow as pa
import pytest
import sqlalchemy as sa

import tfsynth
from tests.interop.mariadb import running_mariadb
from tests.tables.previews import preview_table
from tests.tables.streams import assert_same_stream, numbered
from tfsynth import SQL, Sample
from tfsynth.tables.kinds import open_table

pytestmark = pytest.mark.xdist_group("databases")

FRAME = numbered(1500).rename(columns={"row": "id"})
LONG = "SELECT id, half, odd, kind FROM orders WHERE half >= 0 AND kind LIKE '%' AND kind <> ':a'"


@pytest.fixture(scope="module", params=["mariadb", "duckdb"])
def url(request, tmp_path_factory):
    """A database whose table ``orders`` holds ``FRAME``, stored backwards."""
    if request.param == "duckdb":
        yield filled(f"duckdb:///{tmp_path_factory.mktemp('duckdb')}/shop.duckdb")
    else:
        with running_mariadb() as url:
            yield filled(url)


def execute(url, *statements):
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


def filled(url):
    rows = ", ".join(map(str, FRAME[::-1].itertuples(index=False, name=None)))
    execute(
        url,
        "CREATE TABLE orders (id INT PRIMARY KEY, half DECIMAL(9, 1), odd BOOLEAN, kind TEXT)",
        f"INSERT INTO orders VALUES {rows}",
        "CREATE TABLE plain AS SELECT * FROM orders ORDER BY id",
        "CREATE VIEW seen AS SELECT * FROM orders",
    )
    return url


@pytest.mark.parametrize(
    ("table", "key"),
    [("orders", None), ("{}.orders", "half"), ("plain", None), ("seen", "id"), (LONG, "id")],
)
def test_the_stream_is_that_of_a_frame(url, table, key):
    sql = SQL(url, table.format("main" if "duckdb" in url else "shop"), key=key)
    for buffer in ("1MB", 1):
        assert_same_stream(Sample(sql, buffer=buffer), Sample(FRAME))


def test_a_query_comes_in_its_own_order(url):
    sql = SQL(url, f"{LONG} ORDER BY kind DESC, half DESC;")
    ordered = FRAME.sort_values(["kind", "half"], ascending=False)
    assert preview_table(sql, 3)["id"].to_pylist() == ordered.id[:3].tolist()
    for buffer in ("1MB", 1):
        assert_same_stream(Sample(sql, buffer=buffer), Sample(ordered))


@pytest.mark.parametrize("table", ["changing", "SELECT * FROM changing ORDER BY id"])
def test_a_change_is_noticed(url, table):
    execute(url, "CREATE OR REPLACE TABLE changing AS SELECT * FROM orders")
    opened = open_table(SQL(url, table))
    assert len(pa.concat_tables(opened.scan(["half"]))) == len(FRAME)
    execute(url, "UPDATE changing SET half = 0 WHERE id = 700")
    with pytest.raises(RuntimeError, match="has changed"):
        list(opened.scan(["half"]))


def test_mistakes_are_named(url):
    with pytest.raises(ValueError, match="Did you mean 'orders'"):
        Sample(SQL(url, "order"))
    with pytest.raises(ValueError, match="has no rows"):
        Sample(SQL(url, "SELECT * FROM orders WHERE id < 0"))
    with pytest.raises(FileNotFoundError, match="no database at"):
        Sample(SQL("duckdb:///absent.duckdb", "orders"))
    assert not Path("absent.duckdb").exists()


def test_converting_keeps_decimals_and_the_largest_integers(url):
    kind = "UBIGINT" if "duckdb" in url else "BIGINT UNSIGNED"
    execute(
        url,
        f"CREATE TABLE money (id INT PRIMARY KEY, sum DECIMAL(30, 2), big {kind}, day DATE)",
        f"INSERT INTO money VALUES (1, {10**25}.10, {2**64 - 1}, '1970-01-03'), (2, NULL, 1, NULL)",
    )
    for table in ("money", "SELECT * FROM money ORDER BY id"):
        files = tfsynth.convert(SQL(url, table), "t.tfrecord", overwrite=True)
        batch = next(iter(tfsynth.read(files)))
        assert batch["sum"].to_list() == [[b"%d.10" % 10**25], []]
        assert batch["big"].numpy().tolist() == [2**64 - 1, 1]
        assert batch["day"].to_list() == [[2], []]
