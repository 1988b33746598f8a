from functools import partial

import pytest

import tfsynth

WAYS = {
    "random access": ("a.tfrecord", {}),
    "stream": ("a.tfrecord.gz", {}),
    "native": ("a.tfrecord", {"native": True}),
}


@pytest.fixture(params=WAYS)
def written(request):
    """``written(data, ...)`` gives ``read`` for those files, in each way in which it can work."""
    path, options = WAYS[request.param]

    def write(data, **sink_options):
        tfsynth.write(data, path, **sink_options)
        return partial(tfsynth.read, path, **options)

    write.native = bool(options)
    return write
