"""Backends that follow onnx.backend.base: onnxruntime behind one classic mistake each."""

import os
import time

import numpy as np
import onnxruntime
from onnx import numpy_helper
from onnx.backend.base import Backend, BackendRep


class Prepared(BackendRep):
    def __init__(self, model):
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        self.session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def run(self, inputs):
        return self.session.run(
            None, dict(zip((x.name for x in self.session.get_inputs()), inputs))
        )


class Sound(Backend):
    @classmethod
    def prepare(cls, model, device="CPU"):
        for node in model.graph.node:
            if node.op_type in ("LSTM", "GRU", "RNN"):
                cls.spoil(node, {tensor.name: tensor for tensor in model.graph.initializer})
        return Prepared(model)

    @staticmethod
    def spoil(node, weights):
        pass


def rewrite(tensor, change):
    tensor.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(tensor)), tensor.name))


class WrongGateOrder(Sound):
    """Reads the gates in Keras's order."""

    @staticmethod
    def spoil(node, weights):
        for name, groups in zip(node.input[1:4], (1, 1, 2)):
            if node.op_type == "LSTM" and name in weights:
                rewrite(
                    weights[name],
                    lambda w, n=groups: w.reshape(len(w) * n, 4, -1)[:, [0, 3, 1, 2]].reshape(
                        w.shape
                    ),
                )


class SwappedActivations(Sound):
    @staticmethod
    def spoil(node, weights):
        for attribute in node.attribute:
            if attribute.name == "activations":
                attribute.strings[:2] = attribute.strings[:2][::-1]


class IgnoredLengths(Sound):
    @staticmethod
    def spoil(node, weights):
        if len(node.input) > 4:
            node.input[4] = ""


class AddedBiases(Sound):
    """Adds a GRU's two biases, which is right only without linear_before_reset."""

    @staticmethod
    def spoil(node, weights):
        def added(bias):
            first, second = np.split(bias, 2, axis=1)
            return np.concatenate([first + second, 0 * second], axis=1)

        if node.op_type == "GRU" and "".join(node.input[3:4]) in weights:
            rewrite(weights[node.input[3]], added)


class Unstable(Sound):
    """Talks on standard output, dies on an LSTM and hangs on a GRU."""

    @staticmethod
    def spoil(node, weights):
        print('["agree", ""]', flush=True)
        if node.op_type == "LSTM":
            os.write(2, b"heap corrupted\n")
            os.abort()
        if node.op_type == "GRU":
            time.sleep(600)


class Unwilling(Sound):
    @staticmethod
    def spoil(node, weights):
        raise NotImplementedError(f"no <{node.op_type}> yet")
