import copy
import json
import pickle

import pytest

from tfsynth import storage

SHOWN = {
    "https://ann:pw@host/a": "https://ann:***@host/a",
    "ftp://ann:p@ss@host/a@b": "ftp://ann:***@host/a@b",
    "s3://AKIA:ab/cd+ef@bucket/a": "s3://AKIA:***@bucket/a",
    "https://ghp_token@host/a": "https://***@host/a",
    "https://ghp_token:@host/a": "https://***:@host/a",
    "simplecache::https://ann:pw@host/a.zip": "simplecache::https://ann:***@host/a.zip",
    "https://host/a?v=1&X-Amz-Signature=ab==": "https://host/a?v=1&X-Amz-Signature=***",
    "https://host/a?sv=2&sig=a%2Fb&code=7": "https://host/a?sv=2&sig=***&code=***",
    "https://host/a?t=0123456789abcdef&dl=1": "https://host/a?t=***&dl=1",
    "postgresql://ann:12/a?b#c@db/shop": "postgresql://ann:***@db/shop",
    "postgresql://db/a?password=pw&sslmode=allow": "postgresql://db/a?password=***&sslmode=allow",
    "mssql://db;PWD={a;b};UID=ann": "mssql://db;PWD=***;UID=ann",
}
HARMLESS = [
    "data/key=1/a?token=2",
    "https://host:8443/ann@lab.csv",
    "hdfs://node:8020/user/ann@lab/key=1/a",
    "abfs://container@account/a",
    "postgresql://ann@db/shop?host=/var/run/postgresql",
    "https://host/export?format=csv&gid=0",
]


@pytest.mark.parametrize(("url", "shown"), SHOWN.items())
def test_a_location_reads_as_text_without_its_secrets(url, shown):
    location = storage.as_text(url)
    texts = [f"{location} ".strip(), "".join(location), json.loads(json.dumps(location))]
    assert texts == [shown] * 3
    for kept in (
        location,
        str(location),
        copy.copy(location),
        pickle.loads(pickle.dumps(location)),
    ):
        assert storage.revealed(kept) == url
        assert repr(kept) == repr(shown)


@pytest.mark.parametrize("url", HARMLESS)
def test_what_is_no_secret_is_shown(url):
    assert storage.redacted(url) == url


def test_paths_that_are_derived_from_a_location_keep_its_secrets():
    folder, name = storage.split(storage.as_text("ftp://ann:p*@host/data/a.rec"))
    beside = storage.join(folder, f"{name}.idx")
    assert "".join(beside) == "ftp://ann:***@host/data/a.rec.idx"
    assert storage.revealed(beside) == "ftp://ann:p*@host/data/a.rec.idx"
    assert not storage.is_pattern(beside)


def test_locations_that_differ_only_in_a_secret_are_different_files():
    assert len({storage.as_text(f"https://host/get?key={key}") for key in "aba"}) == 2


def test_a_url_whose_secret_was_left_out_is_refused():
    with pytest.raises(ValueError, match="Put the secret back"):
        storage.exists("http://ann:***@127.0.0.1/a")
