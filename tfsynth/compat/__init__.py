"""Stand-ins, with the same signatures, for scripts that people copy between projects."""

from tfsynth.compat.generators import (
    BinaryGenerator,
    BinaryOneHotGenerator,
    BinaryTimeDistributedOneHotGenerator,
)
from tfsynth.compat.mindformers import generate_mindrecord_file
from tfsynth.compat.sagemaker import (
    build_record_file,
    build_single_record_file,
    label_feature,
    string_feature,
    validate_record_file,
    write_numpy_array,
    write_recordio,
    write_recordio_multipart,
)

__all__ = [
    "BinaryGenerator",
    "BinaryOneHotGenerator",
    "BinaryTimeDistributedOneHotGenerator",
    "build_record_file",
    "build_single_record_file",
    "generate_mindrecord_file",
    "label_feature",
    "string_feature",
    "validate_record_file",
    "write_numpy_array",
    "write_recordio",
    "write_recordio_multipart",
]
