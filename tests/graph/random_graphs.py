"""Seeded random graphs. `python -m tests.graph.random_graphs FIRST COUNT` checks as many as you like.

A graph has up to two run-time sizes, and is run twice, once at their bounds. Each node that onnxruntime
refuses in either run, or whose result is not tame, is taken back.
"""

import sys

import numpy as np

import hvxdsl as hx
from tests.graph.support import Model, assert_agrees, reference

LENGTHS = {"n": 6, "m": 4}, {"n": 35, "m": 9}
SIZES = (1, 2, 3, 4, 6, 8, 16, 32, 33, 64)
UNARY = ("Abs", "Neg", "Relu", "Sigmoid", "Tanh", "Erf", "Gelu", "Elu", "Softplus", "HardSwish", "Mish")


class RandomGraph:
    def __init__(self, seed, count=9):
        self.m = m = Model(seed=seed)
        self.rng = rng = m.rng
        shape = [self.pick(SIZES if axis < 2 else SIZES[:5]) for axis in range(rng.integers(2, 5))]
        names = ["n", "m"][: seed % 3]
        shape[: len(names)] = names
        shape = [shape[axis] for axis in rng.permutation(len(shape))]
        self.maxima = {name: LENGTHS[-1][name] for name in names}
        self.calls = [{"x": m.random(*(each.get(size, size) for size in shape))} for each in LENGTHS]
        # The two shapes of each float tensor.
        self.shapes = {m.input("x", shape): [call["x"].shape for call in self.calls]}
        steps = [name for name in dir(self) if name.startswith("add_")]
        for _ in range(10 * count):
            if len(self.shapes) <= count:
                self.attempt(getattr(self, self.pick(steps)))
        read = {name for node in m.nodes for name in node.input}
        self.model = m.proto(*(name for name in self.shapes if name not in read))

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def attempt(self, step):
        m, x = self.m, self.pick(list(self.shapes)[-2:])
        kept = len(m.nodes), len(m.constants)
        try:
            y = step(x, [a if a == b else None for a, b in zip(*self.shapes[x], strict=True)])
            results = [reference(m.proto(y), call)[y] for call in self.calls]
            if all(
                0 < each.size < 40_000 and 0 < each.ndim < 6 and 0.01 < np.abs(each).max() < 1e3
                for each in results
            ):
                self.shapes[y] = [each.shape for each in results]
                return
        except Exception:  # The step does not suit that tensor.
            pass
        del m.nodes[kept[0] :], m.constants[kept[1] :]

    def axis(self, shape):
        return int(self.rng.integers(-len(shape), len(shape)))

    def axes(self, shape):
        return self.rng.permutation(len(shape))[: self.rng.integers(1, len(shape) + 1)].tolist()

    def other(self, shape):
        if self.rng.random() < 0.5:
            return self.pick(list(self.shapes))
        return self.m.random(
            *(
                size if size and self.rng.random() < 0.6 else 1
                for size in shape[self.rng.integers(len(shape)) :]
            )
        )

    def add_unary(self, x, shape):
        return self.m.node(
            self.pick(UNARY),
            x,
        )

    def add_binary(self, x, shape):
        return self.m.node(
            self.pick(["Add", "Sub", "Mul", "Max", "Min"]), *[x, self.other(shape)][:: self.pick([1, -1])]
        )

    add_another_binary = add_binary

    def add_choice(self, x, shape):
        y = self.other(shape)
        return self.m.Where(self.m.node(self.pick(["Less", "GreaterOrEqual"]), x, y), x, y)

    def add_division(self, x, shape):
        return self.m.Div(x, self.m.Sqrt(self.m.Add(self.m.Abs(self.other(shape)), 0.5)))

    def add_transpose(self, x, shape):
        return self.m.Transpose(x, perm=self.rng.permutation(len(shape)).tolist())

    def add_reshape(self, x, shape):
        at = int(self.rng.integers(len(shape)))
        middle = self.pick([[-1], [-1, 2], [3, -1], [-1, 1]])
        sizes = self.m.Shape(x)
        ends = self.m.Slice(sizes, [0], [at]), self.m.Slice(sizes, [at + self.pick([1, 2, 3])], [9])
        return self.m.Reshape(x, self.m.Concat(ends[0], middle, ends[1], axis=0))

    def add_slice(self, x, shape):
        start, end, step = self.pick(
            [(1, 2**62, 1), (0, -1, 1), (-5, 20, 1), (0, 99, 2), (-1, -(2**62), -1), (30, 1, -3)]
        )
        return self.m.Slice(x, [start], [end], [self.axis(shape)], [step])

    def add_concat(self, x, shape):
        return self.m.Concat(x, self.pick(list(self.shapes)), axis=self.axis(shape))

    def add_split(self, x, shape):
        return self.pick(self.m.Split(x, axis=self.axis(shape), num_outputs=2, outputs=2))

    def add_tile(self, x, shape):
        return self.m.Tile(x, self.rng.integers(1, 3, len(shape)))

    def add_expand(self, x, shape):
        return self.m.Expand(
            self.m.Unsqueeze(x, [self.axis(shape)]), [self.pick([1, 3]) for _ in range(len(shape) + 1)]
        )

    def add_pad(self, x, shape):
        mode = self.pick(["constant", "reflect", "edge"])
        return self.m.Pad(x, self.rng.integers(0, 3, 2), 0.5, [self.axis(shape)], mode=mode)

    def add_gather(self, x, shape):
        axis = self.axis(shape)
        size = shape[axis] or 2
        return self.m.Gather(x, self.rng.integers(-size, size, self.pick([(), (5,), (2, 3)])), axis=axis)

    def add_reduce(self, x, shape):
        name = "Reduce" + self.pick(["Sum", "Mean", "Max", "Min", "L2"])
        return self.m.node(name, x, self.axes(shape), keepdims=self.pick([0, 1]))

    def add_top(self, x, shape):
        return self.m.TopK(x, [2], axis=self.axis(shape), largest=self.pick([0, 1]), outputs=2)[0]

    def add_running_sum(self, x, shape):
        return self.m.CumSum(x, self.axis(shape), exclusive=self.pick([0, 1]), reverse=self.pick([0, 1]))

    def add_softmax(self, x, shape):
        return self.m.node(self.pick(["Softmax", "LogSoftmax"]), x, axis=self.axis(shape))

    def add_spelt_norm(self, x, shape):
        m, axes = self.m, self.axes(shape)
        centred = m.Sub(x, m.ReduceMean(x, axes)) if self.pick([0, 1]) else x
        return m.Div(centred, m.Sqrt(m.Add(m.ReduceMean(m.Pow(centred, 2.0), axes), 0.1)))

    def add_norm(self, x, shape):
        m = self.m
        if self.pick([0, 1]):
            return m.LayerNormalization(x, m.random(shape[-1]), m.random(shape[-1]), epsilon=0.1)
        return m.InstanceNormalization(x, m.random(shape[1]), m.random(shape[1]), epsilon=0.1)

    def add_matmul(self, x, shape):
        m, size = self.m, self.pick(SIZES)
        return self.pick(
            [
                lambda: m.MatMul(x, m.random(shape[-1], size, scale=0.3)),
                lambda: m.MatMul(m.random(size, shape[-2], scale=0.3), x),
                lambda: m.MatMul(x, self.swapped(self.pick(list(self.shapes)))),
                lambda: m.MatMul(self.swapped(x), x),
            ]
        )()

    def swapped(self, x):
        rank = len(self.shapes[x][0])
        return self.m.Transpose(x, perm=[*range(rank - 2), rank - 1, rank - 2])

    def add_attention(self, x, shape):
        m, y = self.m, self.pick(list(self.shapes)[-2:])
        scores = m.Mul(m.MatMul(x, self.swapped(y)), 0.05)
        if self.pick([0, 1]):
            seen = m.Cast(m.Trilu(m.Expand(1.0, m.Shape(scores, start=-2)), upper=0), to=9)
            scores = self.pick(
                [lambda: m.Where(seen, scores, -np.inf), lambda: m.Add(scores, m.Where(seen, 0.0, -3.4e38))]
            )()
        return m.MatMul(m.Softmax(scores), y)

    def window(self, shape):
        def each(*choices):
            return [self.pick(choices) for _ in shape[2:]]

        return {"kernel_shape": each(1, 2, 3), "strides": each(1, 1, 2), "pads": each(0, 1) + each(0, 1)}

    def add_conv(self, x, shape):
        m, window, group = self.m, self.window(shape), self.pick([1, 1, 2, shape[1]])
        each, window["dilations"] = self.pick([1, 3, 32]), [self.pick([1, 1, 2]) for _ in shape[2:]]
        if self.pick([0, 0, 1]):
            return m.ConvTranspose(
                x, m.random(shape[1], each, *window["kernel_shape"], scale=0.3), group=group, **window
            )
        weights = m.random(each * group, shape[1] // group, *window["kernel_shape"], scale=0.3)
        return m.Conv(x, weights, m.random(each * group), group=group, **window)

    def add_pool(self, x, shape):
        window = self.window(shape)
        # onnxruntime pools with a window that is larger than the padded axis, which ONNX does not define.
        pairs = zip(window["kernel_shape"], shape[2:], strict=True)
        window["kernel_shape"] = [min(count, size or count) for count, size in pairs]
        return self.m.node(self.pick(["MaxPool", "AveragePool"]), x, **window)

    def add_resize(self, x, shape):
        transform = self.pick(["half_pixel", "asymmetric", "align_corners"])
        scales = [*[1.0] * (len(shape) - 1), self.pick([2.0, 3.0, 0.5])]
        return self.m.Resize(
            x, "", scales, mode=self.pick(["nearest", "linear"]), coordinate_transformation_mode=transform
        )

    def add_recurrence(self, x, shape):
        (name, gates), (direction, count) = (
            self.pick([("LSTM", 4), ("GRU", 3)]),
            self.pick([("forward", 1), ("bidirectional", 2)]),
        )
        m, hidden = self.m, self.pick([5, 32])
        weights = [m.random(count, gates * hidden, size, scale=0.2) for size in (shape[2], hidden)]
        options = {"linear_before_reset": self.pick([0, 1])} if name == "GRU" else {}
        bias = m.random(count, 2 * gates * hidden)
        return self.pick(
            m.node(name, x, *weights, bias, hidden_size=hidden, direction=direction, outputs=2, **options)
        )


def check(seed):
    graph = RandomGraph(seed)
    assert_agrees(graph.model, *graph.calls, tolerance=2e-4, max=graph.maxima, threads=seed % 4 + 1)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        try:
            check(seed)
        except (AssertionError, hx.HvxError) as error:
            print(seed, type(error).__name__, " ".join(str(error).split())[:300], flush=True)
