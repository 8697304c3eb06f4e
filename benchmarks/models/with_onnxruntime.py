"""The published ONNX export of the encoder, with all of ONNX Runtime's optimizations."""

import numpy as np
import onnxruntime


def encoder(threads, file):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])

    def encode(ids):
        ids = ids[None]
        masks = {"attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = session.run(None, {"input_ids": ids, **masks})[0][0].mean(0)
        return mean / np.linalg.norm(mean)

    return encode
