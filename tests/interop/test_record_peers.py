"""MXNet, the SageMaker SDK, ``tfrecord`` and MindSpore read what we write, and we what they do."""

from pathlib import Path

import numpy as np
import scipy.sparse

import tfsynth
from tests.files.records import rows
from tests.interop.peers import ask

MAGIC = bytes.fromhex("0a23d7ce")
X = np.arange(12, dtype="float32").reshape(4, 3) / 8
Y = np.array([0, 1, 200, -3])


def test_mxnet():
    bodies = [b"", MAGIC, b"abcd" + MAGIC * 2 + b"e", b"a" + MAGIC]
    options = {"payload": "mxnet", "dialect": "dmlc", "index": True}
    tfsynth.write_recordio((bodies, Y), "one.rec", **options)
    tfsynth.write_recordio((bodies, X), "many.rec", **options)
    theirs = ask(
        "mxnet",
        """
import numpy as np
from mxnet.recordio import MXIndexedRecordIO, pack, unpack
result = {}
for name in ("one", "many"):
    ours = MXIndexedRecordIO(name + ".idx", name + ".rec", "r")
    copy = MXIndexedRecordIO("their-" + name + ".idx", "their-" + name + ".rec", "w")
    records = [unpack(ours.read_idx(key)) for key in reversed(ours.keys)][::-1]
    result[name] = [[h.id, np.asarray(h.label).tolist(), body.hex()] for h, body in records]
    for key, (header, body) in enumerate(records):
        copy.write_idx(key, pack(header, body))
    copy.close()
""",
    )
    for name, labels in (("one", Y), ("many", X)):
        assert theirs[name] == [[n, labels[n].tolist(), bodies[n].hex()] for n in range(4)]
        for suffix in (".rec", ".idx"):
            assert Path(f"their-{name}{suffix}").read_bytes() == Path(name + suffix).read_bytes()
        found = rows(tfsynth.read(f"their-{name}.rec", dialect="dmlc"))
        assert (found["data"], found["label"]) == (bodies, labels.tolist())


def test_sagemaker():
    tfsynth.write_recordio((X, Y), "ours.pbr", payload="protobuf")
    theirs = ask(
        "sagemaker",
        """
import numpy as np, scipy.sparse
from sagemaker.amazon import common
with open("ours.pbr", "rb") as file:
    result = [
        [list(r.features["values"].float32_tensor.values), *r.label["values"].int32_tensor.values]
        for r in common.read_records(file)
    ]
x, y = np.diag([1.5, 0, -2]), np.array([7, 8, -9])
with open("dense.pbr", "wb") as dense, open("sparse.pbr", "wb") as sparse:
    common.write_numpy_to_dense_tensor(dense, x, y)
    common.write_spmatrix_to_sparse_tensor(sparse, scipy.sparse.csr_matrix(x), y)
""",
    )
    assert theirs == [list(record) for record in zip(X.tolist(), Y.tolist())]
    expected = {"features/values": np.diag([1.5, 0, -2]).tolist(), "label/values": [7, 8, -9]}
    assert rows(tfsynth.read("dense.pbr")) == rows(tfsynth.read("sparse.pbr")) == expected


def test_sagemakers_sparse_tensors_and_float_labels():
    matrix = scipy.sparse.csr_matrix(np.float32([[0, 1.5, 0], [0, 0, 0], [2, 0, -3]]))
    tfsynth.write((matrix, np.arange(3)), "ours.rec", payload="protobuf", encoding="float32")
    theirs = ask(
        "sagemaker",
        """
import numpy as np, scipy.sparse
from sagemaker.amazon import common
matrix = scipy.sparse.csr_matrix(np.float32([[0, 1.5, 0], [0, 0, 0], [2, 0, -3]]))
with open("theirs.rec", "wb") as file:
    common.write_spmatrix_to_sparse_tensor(file, matrix, np.float32([0, 1, 2]))
with open("ours.rec", "rb") as ours, open("theirs.rec", "rb") as file:
    result = [[str(record) for record in common.read_records(each)] for each in (ours, file)]
""",
    )
    assert theirs[0] == theirs[1]
    assert "keys: 2" in theirs[0][2]


def test_tfrecord():
    tokens = np.random.default_rng(0).integers(0, 32000, (4, 64))
    tfsynth.write_tfrecord({"x": X, "y": Y, "t": tokens}, "ours.tfrecord", index=True)
    theirs = ask(
        "tfrecord",
        """
from tfrecord.reader import tfrecord_loader
from tfrecord.tools.tfrecord2idx import create_index
from tfrecord.writer import TFRecordWriter
result = [{k: v.tolist() for k, v in r.items()} for r in tfrecord_loader("ours.tfrecord", None)]
create_index("ours.tfrecord", "their.idx")
writer = TFRecordWriter("their.tfrecord")
for n in range(3):
    writer.write({"s": (b"a" * n, "byte"), "f": ([0.5] * n, "float"), "i": (-n, "int")})
writer.close()
""",
    )
    assert theirs == [{"x": x.tolist(), "y": [y], "t": t.tolist()} for x, y, t in zip(X, Y, tokens)]
    assert Path("their.idx").read_text() == Path("ours.tfrecord.idx").read_text()
    expected = {"s": [b"", b"a", b"aa"], "f": [[], [0.5], [0.5, 0.5]], "i": [0, -1, -2]}
    assert rows(tfsynth.read("their.tfrecord")) == expected


def test_mindspore():
    random, count = np.random.default_rng(0), 900
    data = {
        "label": np.arange(count, dtype="uint8") % 3,
        "score": random.normal(size=count).astype("float32"),
        "text": [f"é{n}" for n in range(count)],
        "image": random.normal(size=(count, 2, 30)).astype("float16"),
        "ids": [random.integers(-(2 ** (n % 62)), 2 ** (n % 62), 1 + n % 7) for n in range(count)],
        "tokens": random.integers(0, 1024, (count, 5), "int32"),
    }
    indexed = ["label", "text", "score"]
    tfsynth.write_mindrecord(data, "new", shards=3, page_size=32768, index_fields=indexed)
    tfsynth.write_mindrecord(data, "old", version="2.0")
    tfsynth.write_mindrecord({"blob": [b"\0a", b"\xff"]}, "blobs")
    tfsynth.write_mindrecord({"n": np.arange(5000)}, "scalars", page_size=32768)
    theirs = ask(
        "mindspore",
        """
import numpy as np
from mindspore.dataset import MindDataset, PKSampler
from mindspore.mindrecord import FileReader, FileWriter

def plain(rows):
    return [{name: np.asarray(value).tolist() for name, value in row.items()} for row in rows]

def through_dataset(path, **options):
    return plain(MindDataset(path, **options).create_dict_iterator(num_epochs=1, output_numpy=True))

result = {name: plain(FileReader(name).get_next()) for name in ("new0", "old", "scalars")}
result["dataset"] = through_dataset("new0", shuffle=False)
result["sampled"] = through_dataset("new0", sampler=PKSampler(2), columns_list=["label"])
result["blobs"] = [row["blob"].hex() for row in FileReader("blobs").get_next()]

reader, writer = FileReader("new0"), FileWriter("theirs")
writer.set_header_size(1 << 14)
writer.set_page_size(1 << 15)
writer.add_schema(reader.schema())
writer.write_raw_data(list(reader.get_next()))
writer.commit()
""",
    )
    listed = {name: [np.asarray(value).tolist() for value in data[name]] for name in data}
    expected = [dict(zip(listed, record)) for record in zip(*listed.values())]
    assert theirs["new0"] == theirs["old"] == theirs["dataset"] == expected
    assert theirs["scalars"] == [{"n": n} for n in range(5000)]
    # Two for each class in the index. Their values are wrong in MindSpore's own files too.
    assert len(theirs["sampled"]) == 6
    assert theirs["blobs"] == ["0061", "ff"]
    listed["text"] = [text.encode() for text in listed["text"]]
    assert rows(tfsynth.read(tfsynth.validate("theirs"))) == listed
