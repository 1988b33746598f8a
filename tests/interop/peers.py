"""The other projects that read and write our formats, each in an environment of its own."""

import json
import os

from tests.interop.environments import environment, run

INSTALLS = {
    "mindspore": ["mindspore==2.10.0"],
    "mxnet": ["mxnet==1.9.1", "numpy<1.24"],
    "sagemaker": ["sagemaker==2.257.7", "scipy"],
    "tfrecord": ["tfrecord==1.14.6"],
}


def ask(peer, code, *arguments):
    """Run code in a peer's environment, and return what it assigns to ``result``, through JSON."""
    python = environment(peer, INSTALLS[peer])
    report = "\nimport json\nprint('\\n' + json.dumps(result))"
    offline = {"AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT_URL": "http://127.0.0.1:9"}
    output = run(python, "-c", code + report, *arguments, env=os.environ | offline)
    return json.loads(output.splitlines()[-1])
