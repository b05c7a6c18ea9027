"""Small models, quantised with onnxruntime's own tools."""

import numpy as np
import onnx
from onnxruntime import quantization as ort
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from tests.support.onnx_text import normal, parsed

IMAGE = """g (float[1,3,12,14] x) => (float[1,9] y, float[1,9] p) {
    a = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
    r = Relu(a)
    m = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (r)
    c = Conv <pads = [1, 1, 1, 1]> (m, w2, b2)
    l = LeakyRelu <alpha = 0.2> (c)
    s = Add(l, m)
    g = GlobalAveragePool(s)
    t = Sigmoid(g)
    u = Mul(s, t)
    j = Concat <axis = 1> (u, m)
    v = AveragePool <kernel_shape = [3, 3], strides = [3, 3]> (j)
    f = Flatten(v)
    h = Gemm <transB = 1> (f, w3, b3)
    y = MatMul(h, w4)
    p = Softmax(y)
}"""
TEXT = """g (int64[1,L] x) => (float[1,L,10] y) {
    e = Gather(table, x)
    q = MatMul(e, w1)
    k = Transpose <perm = [0, 2, 1]> (e)
    s = MatMul(q, k)
    p = Softmax(s)
    a = MatMul(p, e)
    h = MatMul(a, w2)
    y = Add(h, b)
}"""
SEQUENCE = """g (float[7,1,10] x) => (float[7,2,1,12] y) {
    y = LSTM <hidden_size = 12, direction = "bidirectional"> (x, w, r, b)
}"""
FUSED = """g (float[1,6,32] x) => (float[1,6,32] y) {
    y = com.microsoft.Attention <num_heads = 4> (x, w, b)
}"""


def _weights(**shapes):
    return {
        name: normal(*shape, ord(name[-1]))[..., 0] / np.float32(np.prod(shape) / max(shape) + 9) ** 0.5
        for name, shape in shapes.items()
    }


def image():
    layers = _weights(w1=(24, 3, 3, 3), b1=(24,), w2=(24, 24, 3, 3), b2=(24,), w3=(40, 192), b3=(40,), w4=(40, 9))
    return parsed(IMAGE, 21, **layers), normal(1, 3, 12, 14)


def text():
    layers = _weights(table=(200, 96), w1=(96, 96), w2=(96, 10), b=(10,))
    return parsed(TEXT, 21, **layers | {"table": normal(200, 96)}), np.array([[3, 199, 57, 0, 8, 120, 41]])


def sequence():
    return parsed(SEQUENCE, 21, **_weights(w=(2, 48, 10), r=(2, 48, 12), b=(2, 96))), normal(7, 1, 10)


def fused():
    return parsed(FUSED, 21, **_weights(w=(32, 96), b=(96,))), normal(1, 6, 32)


class _Examples(ort.CalibrationDataReader):
    def __init__(self, x):
        self._rest = iter([x, np.ascontiguousarray(x[..., ::-1])])

    def get_next(self):
        return next(({"x": x} for x in self._rest), None)


def static(form, activations="QUInt8", weights="QUInt8", per_channel=False, reduce_range=True, **extra):
    def quantize(model, x, path):
        kinds = {"activation_type": ort.QuantType[activations], "weight_type": ort.QuantType[weights]}
        reduces = reduce_range and weights == "QInt8"
        settings = {"per_channel": per_channel, "reduce_range": reduces, "extra_options": extra}
        ort.quantize_static(model, path, _Examples(x), ort.QuantFormat[form], **kinds, **settings)

    return quantize


def dynamic(weights="QInt8", per_channel=False, reduce_range=True, **extra):
    def quantize(model, x, path):
        reduces = reduce_range and weights == "QInt8"
        settings = {"per_channel": per_channel, "reduce_range": reduces, "extra_options": extra}
        ort.quantize_dynamic(model, path, weight_type=ort.QuantType[weights], **settings)

    return quantize


def blocks(form, **settings):
    def quantize(model, x, path):
        tool = MatMulNBitsQuantizer(model, quant_format=ort.QuantFormat[form], block_size=32, **settings)
        tool.process()
        onnx.save(tool.model.model, path)

    return quantize


_TABLES = {"op_types_to_quantize": ("MatMul", "Gather")}
MODELS = {
    "qdq": (image, static("QDQ", weights="QInt8", per_channel=True)),
    "qdq_symmetric": (image, static("QDQ", "QInt8", "QInt8", True, ActivationSymmetric=True)),
    "qdq_all_8_bits": (image, static("QDQ", "QInt8", "QInt8", True, reduce_range=False)),
    "qdq_16_bits": (image, static("QDQ", "QUInt16", "QInt4")),
    "qdq_text": (text, static("QDQ")),
    "qoperator": (image, static("QOperator")),
    "qoperator_by_channel": (image, static("QOperator", weights="QInt8", per_channel=True)),
    "qoperator_text": (text, static("QOperator")),
    "dynamic_image": (image, dynamic("QUInt8")),
    "dynamic_text": (text, dynamic(per_channel=True)),
    "dynamic_products": (text, dynamic("QUInt8", MatMulConstBOnly=False)),
    "dynamic_lstm": (sequence, dynamic(per_channel=True)),
    "dynamic_attention": (fused, dynamic(DefaultTensorType=onnx.TensorProto.FLOAT)),
    "blocks": (text, blocks("QOperator", is_symmetric=True, **_TABLES)),
    "blocks_with_zeros": (text, blocks("QOperator", is_symmetric=False, **_TABLES)),
    "blocks_8_bits": (text, blocks("QOperator", bits=8)),
    "blocks_qdq": (text, blocks("QDQ", is_symmetric=False)),
}


def saved(name, folder):
    build, quantize = MODELS[name]
    model, x = build()
    quantize(model, x, folder / f"{name}.onnx")
    return folder / f"{name}.onnx", x
