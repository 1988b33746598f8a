import json
import uuid

import numpy as np
import pandas as pd
import pytest
import s3fs

from tests.tables.previews import preview_table
from tests.tables.streams import assert_same_stream, numbered
from tfsynth import Sample

FRAME = numbered(300)


@pytest.fixture
def folder(s3):
    return f"{s3}/{uuid.uuid4().hex}"


def test_files_folders_and_globs_give_the_stream_of_a_frame(folder):
    FRAME.to_csv(f"{folder}/t.csv.gz", index=False, sep=";", decimal=",")
    for part in range(3):
        rows = FRAME[100 * part : 100 * part + 100]
        rows.to_parquet(f"{folder}/parts/part-{part}.parquet", row_group_size=40)
    expected = Sample(FRAME)
    for name, buffer in [("t.csv.gz", 1), ("parts", 1), ("parts/*.parquet", "1MB")]:
        assert_same_stream(Sample(f"{folder}/{name}", buffer=buffer), expected)


def test_only_the_columns_and_row_groups_in_use_are_downloaded(folder, monkeypatch):
    frame = pd.DataFrame(np.random.default_rng(0).random((100_000, 8)), columns=list("abcdefgh"))
    frame.to_parquet(f"{folder}/t.parquet", row_group_size=25_000)
    fetched, read = [], s3fs.S3File.read

    def counted(file, length=-1):
        fetched.append(read(file, length))
        return fetched[-1]

    monkeypatch.setattr(s3fs.S3File, "read", counted)
    assert Sample(f"{folder}/t.parquet", features=["a"], label="b").rows == 100_000
    assert 1.6e6 < sum(map(len, fetched)) < 3e6
    fetched.clear()
    assert len(preview_table(f"{folder}/t.parquet", 10)) == 10
    assert sum(map(len, fetched)) < 3e6


def test_an_object_that_was_replaced_by_one_of_equal_size_is_an_error(folder):
    FRAME.to_csv(f"{folder}/t.csv", index=False)
    source = Sample(f"{folder}/t.csv", buffer=1)
    FRAME[::-1].to_csv(f"{folder}/t.csv", index=False)
    with pytest.raises(RuntimeError, match="has changed"):
        source[0]


def test_a_missing_bucket_or_object_is_named(folder):
    with pytest.raises(OSError, match="bucket s3://absent does not exist"):
        Sample("s3://absent/t.parquet")
    with pytest.raises(FileNotFoundError, match=r"t\.parquet"):
        Sample(f"{folder}/t.parquet")


def test_the_command_line_trains_on_a_url(cli, folder):
    FRAME.assign(kind=FRAME.row > 100).to_parquet(f"{folder}/t.parquet")
    status, out, _ = cli("train", f"{folder}/t.parquet", "--json")
    assert status == 0 and json.loads(out)["accuracy"] > 0.98
