"""MindSpore reads the stand-in's file as it reads NumPy's draws from its own writer."""

import tfsynth
from tests.interop.peers import ask

SCHEMA = {
    "ids": {"type": "int32", "shape": [-1]},
    "weights": {"type": "float32", "shape": [2, -1]},
    "label": {"type": "int64", "shape": [1]},
}
CODE = f"""
import numpy as np
from mindspore.dataset import MindDataset
from mindspore.mindrecord import FileWriter

random, writer = np.random.RandomState(0), FileWriter("theirs.mindrecord")
writer.add_schema({SCHEMA})
for _ in range(6):
    row = dict(ids=random.randint(0, 1024, 5).astype("int32"))
    row["weights"] = random.rand(2, 5).astype("float32")
    writer.write_raw_data([row | dict(label=random.randint(0, 1024, 1))])
writer.commit()
result = [
    [
        sorted((name, str(array.dtype), array.tolist()) for name, array in row.items())
        for row in MindDataset(path, shuffle=False).create_dict_iterator(1, output_numpy=True)
    ]
    for path in ("ours.mindrecord", "theirs.mindrecord")
]
"""


def test_both_files_give_the_same_rows():
    tfsynth.compat.generate_mindrecord_file(5, 2, 3, "ours.mindrecord", SCHEMA)
    ours, theirs = ask("mindspore", CODE)
    assert ours == theirs and len(ours) == 6
