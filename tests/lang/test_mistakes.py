"""Each snippet is the body of a kernel, and must be refused at the line that ends in `#!`."""

import textwrap

import pytest

import hvxdsl as hx

HEAD = """\
def kernel(k):
    x, n = k.input("x", hx.f32, (4, 100)), k.scalar("n", hx.i32)
    w, y = k.input("w", hx.i32, 100), k.output("y", hx.f32, (4, 100))
    v, i = x.vector[0, 0], w.vector[0]
    y.vector[0, 0] = v
"""

MISTAKES = {
    "v + i #!": "cannot mix an f32 vector with an i32 vector",
    "v * n #!": "cannot mix",
    "i + 0.5 #!": "is a float",
    "i.bitcast(hx.u8) + 256 #!": "does not fit in u8",
    "v.bitcast(hx.f16) * 1e5 #!": "does not fit in f16",
    "v & v #!": "needs integers",
    "i / 2 #!": "needs floats",
    "i // 3 #!": "power of two",
    "n // 0 #!": "divides by zero",
    "i << 32 #!": "must be 0..31",
    "v + 'a' #!": "not a number",
    "v + x #!": "not a number",
    "v * (v > 0) #!": "hx.where",
    "y.vector[1, 0] = i #!": "needs f32",
    "y[1, 0] = v #!": "one element",
    "y.vector[1, 0] = hx.qfloat(v) #!": "hx.normalise",
    "hx.maximum(hx.qfloat(v), v) #!": "qf32 is not f32",
    "k.op.Vqf32_vadd_VsfVsf(k.op.Vqf32_vmpy_VsfVsf(v, v), v) #!": "must be f32",
    "k.op.V_vror_VR(hx.qfloat(v), 4) #!": "hidden bits",
    "k.op.Vsf_vadd_VsfVsf(v, v) #!": "qf32",
    "k.op.Vw_vadd_VwVx(i, i) #!": "Did you mean Vw_vadd_VwVw",
    "k.op.Vw_vadd_VwVw(i, i, i) #!": "takes 2 operands",
    "k.op.V_valign_VVI(i, i, 8) #!": "0..7",
    "k.op.V_vmem_RI(n, 0) #!": "only instructions that compute",
    "hx.where(i.bitcast(hx.i16) > 0, v, v) #!": "64 lanes",
    "x[4, 0] #!": "must be 0..3",
    "x[-1, 0] #!": "does not count from the end",
    "x[0] #!": "takes 2 indices",
    "x[0, 1:5] #!": "Slices",
    "x.vector[0, 128] #!": "must be 0..127",
    "x.vector[0, 4] #!": "multiple of 32",
    "x.view((1000,)) #!": "spans bytes",
    "for t in k.range(0, 100, 16):\n    x.vector[0, t] #!": "multiple of 32",
    "for r in k.range(4):\n    y[r + 1, 0] = 0 #!": "reaches 4",
    "for t in k.range(0, 100, 32):\n    x.vector[0, t - 32] #!": "reaches -32",
    "x.vector[0, 0] = v #!": "x is an input",
    "x.at(1).view((3,))[0] = 0 #!": "x is an input",
    "k.output('z', hx.f32, 8) #!": "z is never written",
    "k.input('x', hx.f32, 8) #!": "already declared",
    "k.input('a b', hx.f32, 8) #!": "ASCII letters",
    "k.scratch(hx.f32, (n, 2)) #!": "no known bound",
    "k.scratch('f32', 2) #!": "must be one of",
    "k.table([300], hx.u8) #!": "does not fit",
    "if n > 0: #!\n    pass": "Python cannot test",
    "(v > 0) and (v < 1) #!": "Python cannot test",
    "0 < n < 5 #!": "Python cannot test",
    "max(v, v * 2) #!": "Python cannot test",
    "range(n) #!": "Python needs a number",
    "float(x[0, 0]) #!": "Python needs a number",
    "if k.when(n > 0): #!\n    pass": "with statement",
    "k.when(n > 0) #!": "with statement",
    "with k.when(v > 0): #!\n    pass": "comparison of scalars",
    "with k.otherwise(): #!\n    pass": "directly follow",
    "for r in k.range(4): #!\n    break": "break and return",
    "for r in k.range(4): #!\n    return": "break and return",
    "for r in k.range(4):\n    for t in k.range(4): #!\n        break": "break and return",
    "for j, r in enumerate(k.range(4)): #!\n    pass": "enumerate",
    "for r in k.range(4):\n    v = v + x.vector[r, 0] #!": "rebinds",
    "for r in k.range(4):\n    v += x.vector[r, 0] #!": "rebinds",
    "s = k.var(hx.f32)\nfor r in k.range(4):\n    s = s + v #!": "k.var",
    "s = 0.0\nfor r in k.range(4):\n    s = s + v #!": "rebinds",
    "s = None\nfor r in k.range(4):\n    s = v if s is None else s + v #!": "rebinds",
    "t = 0\nfor r in k.range(4):\n    y[r, t] = 0\n    t += 1 #!": "rebinds",
    "for r in k.range(4):\n    now = x.vector[r, 0]\n    y.vector[r, 0] = now - v\n    v = now #!": "rebinds",
    "s = [v, v]\nfor r in k.range(4): #!\n    s[1] = s[1] + v": r"s\[1\]",
    "s = {'a': 0}\nfor r in k.range(4): #!\n    s['a'] += v": "rebinds",
    "a, b = y.at(0), y.at(1)\nfor r in k.range(4):\n    b[0] = a[0]\n    a, b = b, a #!": "rebinds",
    "def add():\n    nonlocal v\n    v = v + 1\nfor r in k.range(4): #!\n    add()": "rebinds",
    "def rows():\n    yield from k.range(4)\nfor r in rows():\n    v = v + 1 #!": "rebinds",
    "for r in k.range(4):\n    u = x.vector[r, 0]\ny.vector[0, 0] = u #!": "loop at line 6",
    "y.vector[0, 0] = sum(x.vector[r, 0] for r in k.range(4)) #!": "has ended",
    "with k.when(n > 0):\n    v = v + 1\ny.vector[0, 0] = v #!": "k.when at line 6",
    "u = v * 2\nwith k.when(n > 0): #!\n    v = u\ny.vector[0, 0] = v": "whether or not",
    "s = k.var(hx.f32)\nfor r in k.parallel(4):\n    s += v #!": "independent",
    "for r in k.parallel(4):\n    y[0, 0] = 0 #!": "writes the same part",
    "for r in k.parallel(4):\n    for t in k.parallel(4): #!\n        pass": "inside another",
}


@pytest.mark.parametrize(("body", "message"), MISTAKES.items())
def test_a_mistake_is_refused_at_its_line(body, message):
    source = HEAD + textwrap.indent(body, "    ")
    namespace = {"hx": hx}
    exec(compile(source, "user.py", "exec"), namespace)
    with pytest.raises(hx.HvxError, match=message) as caught:
        hx.kernel(namespace["kernel"]).build()
    line = next(number for number, text in enumerate(source.splitlines(), 1) if text.endswith("#!"))
    assert str(caught.value.location) == f"user.py:{line}"


def test_nesting_past_the_limit_is_refused():
    def nest(k):
        for _ in k.range(2):
            nest(k)

    with pytest.raises(hx.HvxError, match="at most 32 deep"):
        hx.kernel(nest).build()
