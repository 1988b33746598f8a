import bz2
import gzip
import lzma
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfsynth
from tests.tables.previews import preview_table
from tfsynth import CSV
from tfsynth.tables import is_table, text
from tfsynth.tables.kinds import open_table

CLEAN = (
    "größe,count,ok,kind\n1234.5,1200,true,é\n-2.25,3,false,b\n3.125,45000,true,b\n7,12,false,a\n"
)
VALUES = {
    "größe": [1234.5, -2.25, 3.125, 7.0],
    "count": [1200, 3, 45000, 12],
    "ok": [True, False, True, False],
    "kind": ["é", "b", "b", "a"],
}
LINES = CLEAN.splitlines()
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def read(content, **options):
    Path("t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return preview_table(CSV("t.csv", **options), 10**6).to_pydict()


def stored(content, **options):
    """The columns as `convert` stores them."""
    Path("t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    table = open_table(CSV("t.csv", **options), exact=True)
    table.require_readable(table.schema.names)
    found = table.head(10**6).select(table.data_columns())
    assert all(
        table.known_nulls()[name] == bool(found[name].null_count) for name in found.schema.names
    )
    return found.to_pydict()


def each_line(change):
    return "".join(change(line) + "\n" for line in LINES)


VARIANTS = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2).replace("b\n", "b\r", 1),
    "no last line end": CLEAN.strip(),
    "semicolons and decimal commas": GERMAN,
    "quoted decimal commas": each_line(lambda line: re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', line)),
    "tabs": CLEAN.replace(",", "\t"),
    "excel's unicode text": GERMAN.replace(";", "\t").replace("\n", "\r\n").encode("utf-16"),
    "bars": CLEAN.replace(",", "|"),
    "aligned by spaces": CLEAN.replace(",", "   "),
    "quotes around all": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "spaces, tabs and quotes": each_line(lambda line: '{}   {} {}\t"{}" '.format(*line.split(","))),
    "spaces or tabs": CLEAN.replace(",", "\t", 4).replace(",", " \t ", 3).replace(",", " "),
    "sep line": "sep=;\n" + GERMAN,
    "spaces": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "spaces before quotes": each_line(lambda line: '"' + line.replace(",", '", "') + '"'),
    "titles": "Parts\nExported today, by the lab\n\n" + CLEAN,
    "padded titles": "Parts,,,\nYear:,2024,,\n,,,\n" + CLEAN,
    "many titles": "# a note\n" * 12 + CLEAN,
    "titles with commas over semicolons": "Teile, Maße, Preise\n\n" + GERMAN,
    "group names": "Size,,Other,\n" + CLEAN,
    "empty rows": "\n\n".join(LINES) + "\n,,,\n,,,\n   \n,\n",
    "delimiter at line ends": each_line(lambda line: line + ","),
    "delimiter after data only": LINES[0] + "\n" + ",\n".join(LINES[1:]) + ",\n",
    "pandas index": pd.DataFrame(VALUES).to_csv(),
    "pandas index saved twice": pd.DataFrame({"Unnamed: 0": range(4)} | VALUES).to_csv(),
    "row names of R": "\n".join([LINES[0], *(f"{n},{LINES[n]}" for n in range(1, 5))]),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "thousands points": GERMAN.replace("1234,5", "1.234,5"),
    "thousands spaces": GERMAN.replace("1234,5", "1\xa0234,5").replace("45000", "45 000"),
    "signs and powers": CLEAN.replace("-2.25", "\N{MINUS SIGN}225e-2"),
    "capital truth values": CLEAN.replace("true", "TRUE").replace("false", "False"),
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
}


@pytest.mark.parametrize("name", VARIANTS)
@pytest.mark.parametrize("chunk_bytes", [text.BLOCK_BYTES, 16])
def test_a_file_as_people_save_it_reads_like_the_clean_one(name, chunk_bytes, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", chunk_bytes)
    for found in (read(VARIANTS[name]), stored(VARIANTS[name])):
        assert found == VALUES
        assert [type(cells[0]) for cells in found.values()] == [float, int, bool, str]


def test_a_zip_of_one_file_and_any_suffix_are_read():
    with zipfile.ZipFile("T.CSV.ZIP", "w") as archive:
        archive.writestr("t.csv", CLEAN)
    Path("t.data").write_text(CLEAN, "utf-8")
    assert preview_table("T.CSV.ZIP", 9).to_pydict() == preview_table("t.data", 9).to_pydict()


def test_the_content_tells_the_compression_and_not_the_suffix():
    Path("plain.csv.gz").write_text(CLEAN, "utf-8")
    assert preview_table("plain.csv.gz", 9).to_pydict() == VALUES


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        ("cp1252", "é"),
        ("gbk", "男"),
        ("big5", "台北"),
        ("cp949", "남"),
        ("cp1251", "да"),
        ("cp1250", "ł"),
    ],
)
@pytest.mark.parametrize("block_bytes", [text.BLOCK_BYTES, 7])
def test_an_encoding_is_never_guessed(encoding, word, block_bytes, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    content = f"a,b\r\n1,x\r\n2,{word}\r\n".encode(encoding)
    with pytest.raises(ValueError, match=r"line 3 is not text in UTF-8.*encoding='cp1252'"):
        read(content)
    assert read(content, encoding=encoding)["b"] == ["x", word]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32"])
def test_wide_text_without_a_known_mark_needs_its_encoding(encoding):
    with pytest.raises(ValueError, match="encoding="):
        read("a,b\n1,x\n".encode(encoding))
    assert read(CLEAN.encode(encoding), encoding=encoding) == VALUES


def test_an_old_recipe_keeps_the_encodings_and_the_decimal_mark_that_were_detected():
    Path("a.csv").write_bytes("x;y;town\n1,234;0,5;Köln\n".encode("cp1252"))
    Path("b.csv").write_bytes("x;y;town\n2,500;1,5;Łódź\n".encode())
    old = tfsynth.from_config({"source": "Sample", "arguments": {"table": "*.csv"}})
    for source in (old, tfsynth.from_config(old.get_config())):
        assert source.class_names == ["Köln", "Łódź"]
        assert sorted(source[0][0][:, 0]) == pytest.approx([1.234, 2.5])


def test_the_first_block_may_end_within_a_character(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 16)
    assert read("\ufeffa,b\n1,😀\n".encode("utf-16-be")) == {"a": [1], "b": ["😀"]}


def test_padding_is_told_from_spaces_within_cells():
    cars = '18.0   8  307.0\t"chevrolet  chevelle"\n15.0   8   50.0\t"buick"\n'
    assert list(read(cars).values())[2:] == [[307, 50], ["chevrolet  chevelle", "buick"]]
    assert read('"a b"  "c"\t"n"\n"x y"  "z"\t1\n"u"\t"v w"  2\n')["c"] == ["z", "v w"]
    assert read("ids\tn\n1 2 3\t4\n5 6 7\t8\n")["ids"] == ["1 2 3", "5 6 7"]
    assert read("1 2 3\t4\n5 6 7\t8\n")["column_0"] == ["1 2 3", "5 6 7"]


@pytest.mark.parametrize("name", ["clean", "utf-16", "gzip", "zstd", "aligned by spaces"])
def test_a_table_is_known_by_its_content(name):
    content = VARIANTS[name]
    Path("t.data").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert is_table("t.data") and is_table("*.data")


@pytest.mark.parametrize("name", ["t.tfrecord", "t.tfrecord.gz", "t.rec"])
def test_records_of_text_are_no_table(name):
    tfsynth.write([CLEAN.encode() * 100], name, manifest=False)
    assert not is_table(Path(name).rename("t.data"))


def test_a_missing_header_is_recognised_or_declared():
    body = CLEAN.partition("\n")[2]
    assert list(read(body).values()) == list(VALUES.values())
    assert read(body, names=list(VALUES)) == read(CLEAN, names=list(VALUES)) == VALUES
    assert read("a,b\nc,d\n", header=False) == {"column_0": ["a", "c"], "column_1": ["b", "d"]}
    assert read("5,7\n1,2\n", header=True) == {"5": [1], "7": [2]}


def test_numbered_columns_and_years_are_a_header():
    assert read("0,1,2\n0.5,1.5,1\n2.5,3.5,0\n")["0"] == [0.5, 2.5]
    assert list(read("land,2020,2021,2022\nA,0.5,1.5,1\nB,2.5,3.5,0\n"))[:2] == ["land", "2020"]


def test_tables_of_one_column_one_row_or_only_text_keep_their_header():
    assert read("x\n1\n2\n") == {"x": [1, 2]}
    assert read("x,y\n1,2\n") == {"x": [1], "y": [2]}
    assert read("Title\n\nx,y\nred,round\nblue,flat\n") == {
        "x": ["red", "blue"],
        "y": ["round", "flat"],
    }


@pytest.mark.parametrize(
    ("content", "message", "options", "first_column"),
    [
        (
            'a,b\n5,1\n"1,234",2\n',
            r"line 3, column 'a': '1,234' could be 1\.234 or 1234",
            {"thousands": ","},
            [5, 1234],
        ),
        ("a;b\n1,234;2\n5;1\n", "line 2, column 'a'.*decimal=','", {"decimal": ","}, [1.234, 5]),
        ("a;b\n1.234;2\n5;1\n", "line 2, column 'a'.*thousands='.'", {"thousands": "."}, [1234, 5]),
        (
            "T\n\na,b\n1,2\n\n?,3\n4,5\n",
            r"line 6, column 'a': '\?' is not a number",
            {"missing_values": "?"},
            [1, None, 4],
        ),
        (
            "a,b\nfour,2\n5,3\n6,4\n7,1\n",
            "line 2, column 'a': 'four'",
            {"text_columns": "a"},
            ["four", "5", "6", "7"],
        ),
        ("a,b\n5%,2\n6%,3\n", "'5%' is not a plain number", {"text_columns": "a"}, ["5%", "6%"]),
        ("a,b\nx,2\ny,3\nTotal,5\n", "line 4 starts with 'Total'", {"skip_footer": 1}, ["x", "y"]),
        ("a,b\n1,2\n3,4\n\nSource: us\n\n", "line 5 has 1 cell", {"skip_footer": 1}, [1, 3]),
        (
            "a,b\nkg,m\n1,2\n3,4\n",
            "line 1 and line 2 both look like a header",
            {"skip_rows": 2, "names": ["a", "b"]},
            [1, 3],
        ),
        ("a,a\n1,2\n", "2 columns named 'a'", {"names": ["a", "b"]}, [1]),
        ("x\n1,5\n2,5\n", "line 1 is either a title", {"delimiter": ";"}, [1.5, 2.5]),
        ("1,2,3\n0.5,1,1\n", "line 1 could be the header", {"header": False}, [1, 0.5]),
        ("Sales,2024\na,b\n1,2\n3,4\n", "skip_rows=1 for a title", {"skip_rows": 1}, [1, 3]),
        ("a,5\n1,2\n3,4\n", "line 1 could be the header", {"header": True}, [1, 3]),
        ("land,2019\nA,67\nB,46\n", "line 1 could be the header", {"header": True}, ["A", "B"]),
        (
            "It was a good film.\nI did not like it.\n",
            "could be the header",
            {"header": False},
            ["It was a good film.", "I did not like it."],
        ),
        (
            "ham\tHi\nspam\tWin\nham\tYo\nham\tNo\n",
            "could be the header",
            {"header": False},
            ["ham", "spam", "ham", "ham"],
        ),
        ("tags\nx;y\nz;w\n", "line 1 is either a title", {"delimiter": ","}, ["x;y", "z;w"]),
        ("a\tb\n1.250\t0,5\n", r"could be 1\.250 or 1250", {"thousands": "."}, [1250]),
        (
            'a\tb\n"x\t1\ny\t2\nz"\t3\n',
            "line 2 opens a quote",
            {"quotes": False},
            ['"x', "y", 'z"'],
        ),
        ('a\tb\n"x\t1\nz"\t3\n', "quotes=True", {"quotes": True}, ["x\t1\nz"]),
        ('a,b\n"Hi" he said,1\n', "line 2 has text after", {"quotes": False}, ['"Hi" he said']),
    ],
)
def test_what_is_unclear_is_an_error_that_an_option_settles(
    content, message, options, first_column
):
    with pytest.raises(ValueError, match=message):
        read(content)
    assert next(iter(read(content, **options).values())) == first_column


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3 has 3 cells, but the table has 2 columns: '5' comes"),
        ("a,b,c\n1,2\n3,4,5\n6,7,8\n", "line 2 has 2 cells.*before column 'c'"),
        ("1,2\n3,4,5\n6,7,8\n", "line 1 has 2 cells"),
        ('a,b\n"two\nlines",1\nx,2\ny,oops\nz,3\n', "line 5, column 'b': 'oops'"),
        ('a,b\n1,x\n2,"open\n3,y\n', "line 3 opens a quote"),
        ("a;b\n1,5;1\n2,5;1\n3.5;1\n", "line 4, column 'a': '3.5' does not fit the decimal mark"),
        ("a,b\n1,true\n2,false\n3,maybe\n", "line 4, column 'b': 'maybe' is not true or false"),
        ("a,b\n1,2\n3,4\na,b\n5,6\n", "line 4, column 'a'"),
        ("a,b\né,1\n".encode() + b"\xe9,2\n", "line 3 is not text"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "damaged or cut short"),
        (pa.compress(CLEAN.encode(), "zstd", asbytes=True)[:-12], "damaged or cut short"),
        (bz2.compress(CLEAN.encode()).replace(b"1AY&SY", b"1AY&SZ"), "is damaged or cut short"),
        (bytes(range(256)), "is not text"),
        ("", "is empty"),
        ("\n ,\n", "is empty"),
    ],
)
@pytest.mark.parametrize("chunk_bytes", [text.BLOCK_BYTES, 32])
def test_a_fault_is_named_with_its_place(content, message, chunk_bytes, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", chunk_bytes)
    with pytest.raises(ValueError, match=message):
        read(content)


def test_a_first_row_without_values_is_no_second_header():
    assert read("a,b,c\nNA,NA,x\n1,2,y\n3,4,z\n")["a"] == [None, 1, 3]


def test_words_for_no_value_count_among_numbers_but_not_in_text():
    found = read("a,land\n1,NA\nNA,\nn/a,DE\n4,FR\n")
    assert found == {"a": [1, None, None, 4], "land": ["NA", None, "DE", "FR"]}


@pytest.mark.parametrize(("last", "value"), [("0.5,é", 0.5), ("0,5;é", 0.5)])
def test_what_first_shows_after_400_000_rows_still_counts(last, value):
    delimiter = last[3]
    rows = f"a{delimiter}b\n" + f"12345{delimiter}x\n" * 400_000
    Path("t.csv").write_bytes((rows + last).encode())
    for keep in (0, 10**9):
        table = pa.concat_tables(open_table("t.csv", keep=keep).scan(["a", "b"]))
        assert (len(table), table["a"][0].as_py()) == (400_001, 12345)
        assert table.slice(400_000).to_pylist() == [{"a": value, "b": "é"}]


def test_a_late_stray_word_gets_its_line():
    Path("t.csv").write_text("a,b\r\n" + "12345,1\r\n" * 400_000 + "oops,1\r\n", newline="")
    assert "line 400,002, column 'a': 'oops'" in open_table("t.csv").problems["a"]


def test_early_numbers_are_read_again_when_the_column_turns_out_to_be_text(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 64)
    codes = ["007"] * 30 + ["A7"] * 70
    assert read("n,code\n" + "".join(f"1,{code}\n" for code in codes))["code"] == codes


def test_a_folder_of_files_is_one_table_in_counting_order():
    Path("parts").mkdir()
    Path("parts/part-10.csv").write_text("b;a\n6;5,5\n")
    Path("parts/part-2.csv").write_text("a;b\n1;2\n3;4\n")
    Path("parts/README.md").write_text("notes")
    expected = {"a": [1, 3, 5.5], "b": [2, 4, 6]}
    assert preview_table("parts", 9).to_pydict() == expected
    assert preview_table("parts/*.csv", 9).to_pydict() == expected
    Path("parts/other.csv").write_text("a,c\n1,2\n")
    with pytest.raises(ValueError, match="not parts of one table"):
        preview_table("parts", 9)


@pytest.mark.parametrize(
    "cells",
    [
        ["192.168.100.200", "10.116.254.101"],
        ["+4915112345678", "+14155550123"],
        ["+1", "-1"],
        ["007", "12"],
        ["1234e56", "7654321", "9876e543"],
        ["1.5", "1e999"],
        ["101 205 307", "101 999 102", "7"],
        ["12 205", "45000"],
        ["4,10", "4,1", "27"],
        ["1.000000000000000001", "0.5"],
        ["9007199254740993.0", "5.0"],
        ["9 007 199 254 740 993", "1.5"],
        ["NA", "None"],
        ["1.5", "2,5"],
        [" a", "b ", " "],
    ],
    ids=str,
)
def test_what_numbers_would_change_stays_text_and_changes_no_other_column(cells):
    found = stored("v\tseconds\n" + "".join(f"{cell}\t1.250\n" for cell in cells))
    assert found == {"v": cells, "seconds": [1.25] * len(cells)}


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["5", "5.0", "-0.25", "1e-05", "inf"], [5, 5, -0.25, 1e-5, np.inf]),
        ([f"{0.1:.18e}", repr(2**-44), "0.10000000000000000000"], [0.1, 2**-44, 0.1]),
        (["1 200", "45 000", "3"], [1200, 45000, 3]),
        (["1,234,567", "1,200", "123,456,789"], [1234567, 1200, 123456789]),
        (["1.234.567", "1.200"], [1234567, 1200]),
        (["5,0", "2,25", "3"], [5, 2.25, 3]),
        (["4,10", "3,25"], [4.1, 3.25]),
    ],
    ids=str,
)
def test_what_prints_as_a_number_is_one(cells, values):
    content = "k\tv\n" + "".join(f"r\t{cell}\n" for cell in cells)
    assert stored(content)["v"] == read(content)["v"] == values


def test_a_sample_takes_padded_numbers_for_numbers_and_lists_for_labels():
    found = read("month\tphone\tlabels\n01\t+4915112345678\t4,10\n+2\t+14155550123\t4,1 \n")
    assert list(found.values()) == [[1, 2], ["+4915112345678", "+14155550123"], ["4,10", "4,1"]]


def test_text_in_quotes_keeps_its_spaces():
    content = 'id,code\n1,"    return x\n"\n2," "\n'
    assert stored(content)["code"] == read(content)["code"] == ["    return x\n", " "]


def test_spaces_around_only_some_numbers_are_padding_only_if_the_user_says_so():
    with pytest.raises(ValueError, match=r"line 3, column 'a': ' 2' has spaces.*trim=True"):
        stored("a,b\n1,x\n 2, y\n")
    assert stored("a,b\n1,x\n 2, y\n", trim=True) == {"a": [1, 2], "b": ["x", "y"]}


def test_a_row_of_nulls_is_a_row_but_a_spreadsheets_padding_is_not():
    assert stored(",\n,\na,b\n,\n1,x\n,\n3,z\n,\n,\n")["a"] == [None, 1, None, 3]
    assert stored('a\n1\n""\n3\n""\n\n')["a"] == [1, None, 3, None]
    assert stored('"a"\n"x"\n\n""\n')["a"] == ["x", None, ""]


def test_quotes_between_tabs_are_characters_once_one_is_out_of_place():
    texts = ['"Hi"', *["plain"] * 200, '"Hello" he said', 'a "b', '"open']
    content = "id\ttext\n" + "".join(f"{n}\t{text}\n" for n, text in enumerate(texts))
    assert stored(content)["text"] == read(content)["text"] == texts


def test_years_above_other_numbers_are_a_header():
    assert list(read("land,2019,2020\nA,67,68\nB,46,47\n")) == ["land", "2019", "2020"]
    assert read("A,2019,2020\nB,1990,1991\n")["column_0"] == ["A", "B"]


def test_a_last_row_is_a_total_only_if_it_holds_the_sum():
    assert read("word,count\nof,7\nthe,9\nsum,2\n")["word"] == ["of", "the", "sum"]


CODES = ["007", "+1", "1e5", "4,10", "4,1", "1.250", "101 205 307", "1.10", " 1", "0x1F", "9" * 20]
CELLS = [
    st.integers(-(2**63), 2**63 - 1),
    st.integers(0, 3),
    st.floats(allow_nan=False),
    st.booleans(),
    st.text('ab1 ",;\t|\n\ré', max_size=5),
    st.sampled_from([*CODES, "12", "x"]),
]


@st.composite
def tables(draw):
    length = draw(st.integers(1, 6))
    kinds = draw(st.lists(st.sampled_from(CELLS), min_size=1, max_size=3))
    columns = [draw(st.lists(st.none() | kind, min_size=length, max_size=length)) for kind in kinds]
    # Nulls below the last value cannot be told from a spreadsheet's padding.
    columns[0][-1] = draw(kinds[0].filter(lambda cell: cell != ""))
    return pa.table(columns, names=["first", "second", "third"][: len(kinds)])


def prints_as(number, cell):
    """Whether the number, printed with the cell's marks and digits, is the cell."""
    places = len(re.split("[.,]", cell)[1]) if re.search("[.,]", cell) else 0
    spellings = [f"{number:.{places}f}", f"{number:,.0f}", f"{number:.0e}".replace("+0", "")]
    return cell in {*spellings, *(each.translate({44: ".", 46: ","}) for each in spellings)}


@settings(max_examples=150)
@given(tables(), st.sampled_from([",", ";", "\t"]), st.booleans(), st.sampled_from([16, 1000]))
def test_what_pandas_or_pyarrow_saves_comes_back_or_is_refused(table, mark, by_pandas, block_bytes):
    if by_pandas:
        frame = table.to_pandas(types_mapper=pd.ArrowDtype)
        content = frame.to_csv(index=False, sep=mark, lineterminator="\r\n").encode()
    else:
        pyarrow.csv.write_csv(
            table, sink := pa.BufferOutputStream(), pyarrow.csv.WriteOptions(delimiter=mark)
        )
        content = sink.getvalue().to_pybytes()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK_BYTES", block_bytes)
        try:
            found = stored(content)
        except ValueError as error:
            assert re.search(r"line \d.*(tfsynth.CSV|needs quotes)", str(error))
            assert any(map(pa.types.is_string, table.schema.types)) or "could be" in str(error)
            return
    assert list(found) == table.column_names
    for name, saved in table.to_pydict().items():
        assert len(found[name]) == len(saved)
        for got, cell in zip(found[name], saved):
            if cell == "" and got is None:  # pandas writes both alike, and it is no number
                assert by_pandas or not any(isinstance(each, str) for each in found[name])
            elif isinstance(cell, str) and isinstance(got, int | float):
                assert prints_as(got, cell)
            else:
                assert got == cell


def test_rows_are_taken_from_any_chunk(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 32)
    frame = pd.DataFrame({"n": range(30), "word": [f'w"{n},\nw' for n in range(30)]})
    frame.to_csv("t.csv", index=False)
    taken = pa.concat_tables(open_table("t.csv").take(np.arange(0, 30, 4), ["word", "n"]))
    assert taken.to_pydict() == frame.iloc[::4][["word", "n"]].to_dict("list")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delimiter": "::"}, "one ASCII character"),
        ({"decimal": ",", "thousands": ","}, "cannot both"),
        ({"encoding": "utf-9"}, "encoding cannot be"),
        ({"names": ["a"]}, "4 columns, but 1 names"),
        ({"text_columns": ["knid"]}, "Did you mean 'kind'"),
        ({"skip_rows": 50}, "empty below line 50"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        read(CLEAN, **options)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://host:8443/ann@lab.csv", "https://host:8443/ann@lab.csv"),
        ("ftp://ann:p@ss@host/a.csv", "ftp://ann:***@host/a.csv"),
        (
            "https://host/a.csv?v=1&X-Amz-Signature=ab==",
            "https://host/a.csv?v=1&X-Amz-Signature=***",
        ),
    ],
)
def test_only_the_secrets_of_a_url_are_hidden(url, shown):
    assert CSV(url).options() == {"path": shown}
