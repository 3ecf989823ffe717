"""Python's state and control round DSP loops and branches: what would go wrong is refused, and no more.

Each snippet is the body of a kernel. What comes before `---` is its module's, and so outlives a trace.
"""

# ruff: noqa: E501
# A snippet reads best on one line.

import textwrap

import numpy as np
import pytest

import hvxdsl as hx

IMPORTS = """\
import array, collections, contextlib, copy, dataclasses, functools, io, itertools, random, types
import numpy as np, hvxdsl as hx
def rows(k):
    yield from k.range(4)
@contextlib.contextmanager
def unless(k, condition):
    with k.when(~condition):
        yield
"""
HEAD = """\
x, n, y = k.input("x", hx.i32, (4, 32)), k.scalar("n", hx.i32), k.output("y", hx.i32, (4, 32))
def put(r, value):
    y.vector[r, 0] = value
for zeroed in range(4):
    put(zeroed, 0)
"""
X = (np.arange(128).reshape(4, 32) * 7) % 23 - 5
ROW = np.arange(4)[:, None]


def define(snippet):
    outside, _, body = textwrap.dedent(snippet).strip("\n").rpartition("---\n")
    source = IMPORTS + outside + "def kernel(k):\n" + textwrap.indent(HEAD + body, "    ")
    namespace = {"__name__": "user"}
    exec(compile(source, "user.py", "exec"), namespace)
    return hx.kernel(namespace["kernel"]), namespace, source.splitlines()


def refusal(snippet):
    kernel, _, lines = define(snippet)
    with pytest.raises(hx.HvxError) as caught:
        kernel.declarations()
    assert caught.value.location.file == "user.py"
    return caught.value.message, lines[caught.value.location.line - 1].strip()


# How to make a number, read it and change it.
STATES = [
    ("s = 1", "s", "s += 1"),
    ("s = 1", "s", "s = 2"),
    ("s = 'a'", "len(s)", "s = 'ab'"),
    ("s = (1, 2)", "s[0]", "s = s[::-1]"),
    ("s = lambda: 1", "s()", "s = lambda: 2"),
    ("s = hx.i8", "s.size", "s = hx.i16"),
    ("s = np.True_", "int(s)", "s = np.False_"),
    ("s = [1]", "s[0]", "s[0] = 2"),
    ("s = []", "len(s)", "s.append(None)"),
    ("s = [[[[[[{'a': [1]}]]]]]]", "s[0][0][0][0][0][0]['a'][0]", "s[0][0][0][0][0][0]['a'][0] = 2"),
    ("s = [1] * 2000", "s[-1]", "s[-1] = 2"),
    ("s = {}", "s.get('a', 1)", "s['a'] = 2"),
    ("s = {'a': 1}", "len(s)", "s.clear()"),
    ("s = set()", "len(s)", "s.add(7)"),
    ("s = {7, 8, 9}", "len(s)", "s.discard(7)"),
    ("s = collections.Counter()", "s['a']", "s['a'] += 1"),
    ("s = collections.deque([1, 2])", "s[0]", "s.rotate()"),
    ("s = collections.OrderedDict.fromkeys([1, 2])", "next(iter(s))", "s.move_to_end(1)"),
    ("s = bytearray(1)", "s[0]", "s[0] = 1"),
    ("s = array.array('i', [1])", "s[0]", "s[0] = 2"),
    ("s = np.zeros((2, 2), int)", "s[1, 0]", "s[1] += 1"),
    ("s = np.array([1, None])", "s[0]", "s[0] = 2"),
    ("s = types.SimpleNamespace(a=1)", "s.a", "s.a = 2"),
    ("class S: a = 1\ns = S()", "s.a", "s.a = 2"),
    ("class S: a = 1\n---\n", "S.a", "S.a = 2"),
    ("class S: __slots__ = ('a',)\ns = S(); s.a = 1", "s.a", "s.a = 2"),
    ("class S(list): a = 1\ns = S()", "s.a", "s.a = 2"),
    ("def s(): pass\ns.a = 1", "s.a", "s.a = 2"),
    ("def s(step, kept=[0]):\n    kept[0] += step\n    return kept[0]", "s(0)", "s(1)"),
    ("s = 1\ndef f():\n    nonlocal s\n    s = 2", "s", "f()"),
    ("s = 1\n---\nglobal s", "s", "s = 2"),
    ("s = 1\ndef f():\n    global s\n    s = 2\ndef g(): return s\n---\n", "g()", "f()"),
    ("s = types.ModuleType('settings'); s._a = 1\n---\n", "s._a", "s._a = 2"),
    ("s = {'a': 1}\nf = functools.partial(s.update, a=2)", "s['a']", "f()"),
    ("@functools.cache\ndef s(): return [1]", "s()[0]", "s()[0] = 2"),
    ("k.a = 1", "k.a", "k.a = 2"),
    ("s = itertools.count()", "next(s)", "next(s)"),
    ("s = iter(range(999))", "next(s)", "next(s)"),
    ("s = (j for j in range(999))", "next(s)", "next(s)"),
    ("s = enumerate('a' * 999)", "next(s)[0]", "next(s)"),
    ("s = itertools.cycle([1, 2, 3])", "next(s)", "next(s)"),
]
REGIONS = [
    "for r in k.range(4):\n    put(r, {read})\n    {change}",
    "for r in k.parallel(4):\n    put(r, {read})\n    {change}",
    "for r in rows(k):\n    put(r, {read})\n    {change}",
    "for r in k.range(4):\n    for t in k.range(2):\n        put(r, {read})\n    for t in k.range(2):\n        {change}",
    "for r in k.range(4):\n    put(r, {read})\n    with k.when(n > r):\n        {change}",
    "for r in k.range(n):\n    {change}\nput(0, {read})",
    "with k.when(n > 0):\n    {change}\nput(0, {read})",
    "with k.when(n > 0):\n    {change}\nwith k.when(n < 5):\n    put(0, {read})",
    "with unless(k, n > 0):\n    {change}\nput(0, {read})",
]
IN_ROUTINES = [
    "for r in k.range(4): put(r, {read}); {change}",
    "for r in k.range(n): {change}\nput(0, {read})",
    "with k.when(n > 0): {change}\nput(0, {read})",
]


@pytest.mark.parametrize(("make", "read", "change"), STATES)
def test_state_that_a_loop_or_branch_changes_is_refused(make, read, change):
    for region in REGIONS:
        message, _ = refusal(f"{make}\n{region.format(read=read, change=change)}")
        assert "but Python" in message, region


def routine(name, body):
    return f"@hx.function\ndef {name}(k, n):\n{textwrap.indent(body, '    ')}\n"


@pytest.mark.parametrize(("make", "read", "change"), [each for each in STATES if "---" not in each[0]])
def test_a_routine_sees_state_that_changed_between_its_calls(make, read, change):
    body = f"def inner(k, r):\n    put(r, {read})\ninner(k, n)\n{change}\ninner(k, n + 1)"
    results = []
    for decorator in ("", "@hx.function\n"):
        with hx.load(define(f"{make}\n{decorator}{body}")[0].build(opt=0)) as dsp:
            results.append(dsp(x=X, n=0)["y"][:, 0].tolist())
    assert results[0][0] != results[0][1] and results[0] == results[1]


@pytest.mark.parametrize(("make", "read", "change"), [each for each in STATES if "---" not in each[0]])
def test_so_it_is_in_routines(make, read, change):
    snippets = [
        routine("inner", f"{make}\n{region.format(read=read, change=change)}") + "inner(k, n)"
        for region in IN_ROUTINES
    ]
    if not change.startswith(("s =", "s +=")):
        changing, reading = routine("inner", change), routine("inner", f"put(n, {read})")
        branching = routine("inner", f"with k.when(n > 0): {change}") + routine("outer", "inner(k, n)")
        snippets += [
            f"{make}\n{changing}for r in k.range(4): put(r, {read}); inner(k, r)",
            f"{make}\n{reading}for r in k.range(4): inner(k, r); {change}",
            f"{make}\n{branching}outer(k, n)\nput(0, {read})",
        ]
    for snippet in snippets:
        assert "but Python" in refusal(snippet)[0], snippet


LOOP = "for r in k.range(4):\n    "
REFUSED = {
    # State that only a loop can be asked to show.
    f"s = np.random.default_rng(0)\n{LOOP}put(r, s.integers(999))": "runs its body once",
    f"{LOOP}put(r, np.random.randint(1 << 30))": "runs its body once",
    f"{LOOP}put(r, random.getrandbits(30))": "runs its body once",
    f"s = io.StringIO('123456')\n{LOOP}put(r, int(s.read(1)))": "runs its body once",
    f"s = [0] * 9999\n{LOOP}put(r, s[-1]); s[-1] += 1": "runs its body once",
    f"s = np.zeros(1 << 20)\n{LOOP}put(r, int(s[-1])); s[-1] += 1": "runs its body once",
    f"s = [0]\n{LOOP}put(r, s[0] // 3); s[0] += 1": "rebinds s[0]",
    "s = 0\nfor r in k.range(9999):\n    put(0, s // 5000); s += 1": "rebinds s",
    f"s = [1]\n{LOOP}put(r, s.pop())": "rebinds s[0]",
    f"s = collections.deque([0] * 3, 3)\n{LOOP}put(r, s[0]); s.append(x.vector[r, 0])": "rebinds s[2]",
    f"s = [0]\n{LOOP}s[0] += 1\nput(0, s[0])": "rebinds s[0]",
    f"s = [0]\n{LOOP}put(r, k.table([s[0]] * 32).vector[0]); s[0] += 1": "rebinds s[0]",
    f"s = [k.scratch(hx.i32, 32) for _ in 'ab']\n{LOOP}s[0][0] = r; s.reverse()": "rebinds s[0]",
    f"s = [k.var(hx.i32) for _ in 'ab']\n{LOOP}s[0] += 1; s.reverse()": "rebinds s[0]",
    f"s = []\n{LOOP}if not s: s.append(k.var(hx.i32))\n    s[0] += 1; put(r, s[0])": "rebinds s[0]",
    f"s = {{}}\n{LOOP}if not s: s[0] = k.scratch(hx.i32, 32); s[0][0] = 0\n    s[0][0] += r": "rebinds s[0]",
    f"@functools.cache\ndef first(): put(0, 1)\n{LOOP}first(); put(0, 2)": "rebinds first",
    f"@functools.cache\ndef first(): return y.vector[0, 0]\n{LOOP}put(0, first() + 1)": "rebinds first",
    f"{LOOP}try: put(r, seen)\n    except NameError: seen = 1": "seen",
    f"{LOOP}put(r, 'seen' in locals()); seen = 1": "seen",
    "s = 1\nfor j in range(2):\n    with k.when(n > j): s = -s\nput(0, s)": "whether or not",
    f"s = [0]\n{LOOP}put(r, k.weights([s[0]] * 32).vector[0]); s[0] += 1": "rebinds s[0]",
    "d, s = k.dim('d', 4), 1\nwith k.when(n > 0): s = 2\nput(0, d + s)": "whether or not",
    "v = k.var(hx.i32, scalar=True)\n" + routine("f", "v.set(n)") + "f(k, n)": "its caller's variable",
    # State on Python's stack.
    "put(0, sum(1 for r in k.range(4)))": "runs its body once",
    "put(0, len([1 for r in k.range(4)]))": "runs its body once",
    "put(0, len(list(rows(k))))": "runs its body once",
    "for j, r in enumerate(rows(k)): put(r, j == 3)": "runs its body once",
    "for r, j in zip(rows(k), range(4)): put(r, j)": "runs its body once",
    "def pairs(g): return enumerate(g)\nfor j, r in pairs(rows(k)): put(r, j)": "runs its body once",
    "def pairs(): yield from enumerate(rows(k))\nfor j, r in pairs(): put(r, j)": "runs its body once",
    "@contextlib.contextmanager\ndef loop(): yield from rows(k)\ns = 0\nwith loop() as r: put(r, s); s += 1": "rebinds s",
    # Jumps.
    f"s = 0\n{LOOP}k.leave(n == r); s = 1\nput(0, s)": "rebinds s",
    "s = [0]\nfor r in k.loop(lambda: n > s[0]): s[0] += 1; put(0, 1)": "rebinds s[0]",
    f"{LOOP}k.leave(n == r); v = x.vector[r, 0]\nput(0, v)": "after the k.leave",
    "with k.when(n > 0): k.leave()": "inside a k.range",
    routine("f", "k.leave()") + f"{LOOP}f(k, n)": "of the same kernel or routine",
    "for r in k.parallel(4): k.leave(n == r)": "cannot end the rest",
    "for r in k.loop(): put(0, 1)": "nothing ends",
    "for r in k.loop(n > 0): put(0, 1)": "needs a function",
    f"{LOOP}k.leave(x.vector[r, 0] > 0)": "a comparison of scalars",
    f"{LOOP}with k.when(r == n): continue\n    put(r, 1)": "continue, break or return",
    f"{LOOP}with k.when(r == n): break": "continue, break or return",
    f"{LOOP}with unless(k, r == n): continue\n    put(r, 1)": "continue, break or return",
    "for j in range(4):\n    with k.when(n == j): break\n    put(j, 1)": "continue, break or return",
    "for j in range(4):\n    put(j, 1)\n    with k.when(n == j): break": "continue, break or return",
    "with k.when(n > 0): put(0, 1)\nwith k.otherwise(): return\nput(1, 1)": "continue, break or return",
    "def f():\n    with k.when(n > 0): return 1\n    return 2\nput(0, f())": "continue, break or return",
    "def f():\n    with k.when(n > 0): return 1\nput(0, f() or 2)": "continue, break or return",
    "with k.when(n > 0), k.when(n < 5): return\nput(0, 1)": "continue, break or return",
    "with contextlib.ExitStack() as s:\n    s.enter_context(k.when(n > 0))\n    return\nput(0, 1)": "continue, break",
    "try:\n    with k.when(n > 0): raise KeyError\nexcept KeyError: put(0, 1)": "cannot leave it",
    # Python that would take a value for an ordinary object.
    f"{LOOP}put(r, r in {{1}})": "cannot hash",
    f"{LOOP}put(r, {{0: 1}}.get(r, 2))": "cannot hash",
    "{n > 0}": "cannot hash",
    "functools.cache(abs)(k.var(hx.i32))": "cannot hash",
    "np.dot(x.vector[0, 0], x.vector[0, 0])": "NumPy's dot",
    "np.mean(x)": "NumPy's mean",
    # Second names for a variable.
    "v = k.var(hx.i32)\nold = (lambda: v)()\nv += 1\nput(0, old)": "old is another name",
    f"v = k.var(hx.i32)\n{LOOP}s = (v, 1); v.set(r); put(r, s[0])": "put in a list",
    "v = k.var(hx.i32)\nold = v\nv += 1\nput(0, old)": "old is another name",
    "v = k.var(hx.i32)\nold = v\nv.set(old + 1)\nput(0, old)": "old is another name",
    "a, b = k.var(hx.i32, 1), k.var(hx.i32, 2)\nc, d = a, b\na.set(d)\nb.set(c)": "c is another name",
    "s = [k.var(hx.i32)]\nold = s[0]\ns[0] += 1\nput(0, old)": "old is another name",
    "s = types.SimpleNamespace(v=k.var(hx.i32))\nold = s.v\ns.v.set(1)\nput(0, old)": "old is another name",
    "def bump(w): w += 1\nv = k.var(hx.i32)\nold = v\nbump(v)\nput(0, old)": "old is another name",
    "v = k.var(hx.i32)\ndef f(old): v.set(1); put(0, old)\nf(v)": "old is another name",
    "v, s = k.var(hx.i32), []\nfor j in range(4): v += 1; s.append(v)\nput(0, s[0])": "put in a list",
    f"v = k.var(hx.i32)\n{LOOP}s = {{'old': v}}; v.set(r); put(r, s['old'])": "put in a list",
}


@pytest.mark.parametrize(("snippet", "message"), REFUSED.items())
def test_it_is_refused(snippet, message):
    assert message in refusal(snippet)[0]


def test_the_guilty_region_is_named_among_innocent_suspects():
    message, line = refusal(
        "log, s = [], [1]\nwith k.when(n > 0): log.append(1)\nwith k.when(n > 1): s[0] = 2\n"
        "with k.when(n > 2): log.append(2)\nput(0, s[0])"
    )
    assert "rebinds s[0]" in message and line == "with k.when(n > 1): s[0] = 2"


COPY = "put(r, x.vector[r, 0])"
MEMO = "s = {}\ndef scratch():\n    if not s: s[0] = k.scratch(hx.i32, 32)\n    return s[0]\n"
RIGHT = {
    f"s = []\n{LOOP}s.append(r); print(r); {COPY}": X,
    f"s = 0\ndef f():\n    nonlocal s\n    s += 1\n{LOOP}with k.when(n > 0): f(); {COPY}": X,
    f"s = None\n{LOOP}s = 3; {COPY}\nput(0, x.vector[0, 0] * s // 1 - 2 * x.vector[0, 0])": X,
    f"s = 0\nfor r in k.range(1): put(0, s); s += 1\nfor r in k.range(s, 4): {COPY}": X * (ROW > 0),
    f"{MEMO}{LOOP}t = k.scratch(hx.i32, 32); t[0] = 0; scratch().vector[0] = x.vector[r, 0] + t[0]\n"
    "    put(r, scratch().vector[0])": X,
    f"{MEMO}with k.when(n > 0): scratch().vector[0] = 5\n{LOOP}put(r, scratch().vector[0])": 5 + 0 * X,
    f"s = {{}}\nwith k.when(n > 0): s['half'] = 2\n{LOOP}put(r, s['half'])": 2 + 0 * X,
    f"with k.when(n > 0): half = 2\n{LOOP}put(r, half)": 2 + 0 * X,
    f"@functools.cache\ndef f(): return k.table([3] * 32).vector[0] + 1\n{LOOP}put(r, f())": 4 + 0 * X,
    f"s = []\n{LOOP}s.append(k.output('z', hx.i32, 4)); s[-1][r] = k.scalar('m', hx.i32, 0, 9); {COPY}": X,
    f"s = []\n{LOOP}s.append(k.scratch(hx.i32, 1 << 24)); {COPY}": X,
    f"t, s = k.table(np.random.default_rng().integers(1, 9, 32)), []\n{LOOP}s.append(r); put(r, t.vector[0] >> 9)": 0
    * X,
    f"s = np.random.default_rng(0)\nwith k.when(n > 0): put(0, s.integers(9))\nput(1, s.integers(9))\n{LOOP}{COPY}": X,
    f"s = np.zeros(1 << 20)\n{LOOP}{COPY}\ns.sum()": X,
    "s = []\n" + routine("f", f"{LOOP}s.append(r); {COPY}") + "f(k, n); f(k, n)": X,
    routine("f", f"s = []\n{LOOP}s.append(r); {COPY}")
    + "s = []\nfor j in k.range(2): s.append(j); f(k, n)": X,
    "s = [0]\n" + routine("f", "s[0] = 3") + f"f(k, n); s[0] = 0; f(k, n)\n{LOOP}put(r, s[0])": 3 + 0 * X,
    f"s = []\n{LOOP}{COPY}; k.leave(n == r); s.append(r)": X * (ROW < 2),
    f"g = rows(k)\nfor r in g: {COPY}": X,
    "for r, v in map(lambda r: (r, x.vector[r, 0]), rows(k)): put(r, v)": X,
    f"[{COPY} for r in k.range(4)]": X,
    f"@contextlib.contextmanager\ndef loop(): yield from rows(k)\nwith loop() as r: {COPY}": X,
    f"def some():\n    for r in rows(k):\n        with k.when(r != n): yield r\nfor r in some(): {COPY}": X
    * (ROW != 1),
    f"{LOOP}with k.when(r != n): {COPY}; continue": X * (ROW != 1),
    f"{LOOP}with unless(k, r == n): {COPY}": X * (ROW != 1),
    f"def f(r):\n    with k.when(r != n): {COPY}; return\n{LOOP}f(r)": X * (ROW != 1),
    f"{LOOP}with k.when(r != n):\n        for j in range(9):\n            {COPY}; break": X * (ROW != 1),
    f"{LOOP}with contextlib.ExitStack() as s:\n        s.enter_context(k.when(r != n)); {COPY}": X
    * (ROW != 1),
    "r = 0\nwhile r < 4:\n    try:\n        with k.when(n != r): put(r, x.vector[r, 0])\n    finally: r += 1": X
    * (ROW != 1),
    f"v = k.var(hx.i32)\n{LOOP}old = copy.copy(v); v += x.vector[r, 0]; put(r, v - old)": X,
    f"v = k.var(hx.i32)\n{LOOP}old = v; change = x.vector[r, 0] - old; v += change; put(r, v)": X,
    f"a = k.var(hx.i32)\ns = [a]\n{LOOP}a.set(x.vector[r, 0]); put(r, s[0])": X,
    f"s = [k.var(hx.i32)]\n{LOOP}v = s[0]; v.set(0); v += x.vector[r, 0]; put(r, v)": X,
    f"def add(w, u): w += u\ns = [k.var(hx.i32)]\n{LOOP}v = s[0]; add(v, x.vector[r, 0]); put(r, v)": X.cumsum(
        0
    ),
    f"s = [k.var(hx.i32)]\n{LOOP}for v, u in list(zip(s, [x.vector[r, 0]])): v += u\n    put(r, s[0])": X.cumsum(
        0
    ),
}


@pytest.mark.parametrize(("snippet", "expected"), RIGHT.items(), ids=range(len(RIGHT)))
def test_it_builds_and_is_right(snippet, expected):
    with hx.load(define(snippet)[0].build(opt=0)) as dsp:
        extra = {"m": 1} if "'m'" in snippet else {}
        np.testing.assert_array_equal(dsp(x=X, n=1, **extra)["y"], expected)


def test_a_rehearsal_leaves_no_mark_on_what_the_kernel_can_reach():
    kernel, module, _ = define(
        "calls, tables, stock, rng = [0], [], [1, 2, 3], np.random.default_rng(5)\n---\n"
        f"tables.append(rng.integers(99, size=32) + stock.pop())\nt = k.table(tables[-1])\n"
        f"{LOOP}calls[0] += 1; put(r, t.vector[0])"
    )
    with hx.load(kernel.build(opt=0)) as dsp:
        y = dsp(x=X, n=1)["y"]
    rng = np.random.default_rng(5)
    assert (y == rng.integers(99, size=32) + 3).all() and module["rng"].random() == rng.random()
    assert (module["calls"], module["stock"], len(module["tables"])) == ([1], [1, 2], 1)


def test_a_body_runs_once_unless_it_is_suspected_and_then_once_more_for_each_level(capsys):
    nest = (
        "def nest(depth):\n    for r in k.range(2):\n        nest(depth - 1) if depth else body()\nnest(19)"
    )
    define(f"def body(): print(end='.')\n{nest}")[0].declarations()
    assert capsys.readouterr().out == "."
    define(f"s = []\ndef body(): print(end='.'); s.append(0)\n{nest}")[0].declarations()
    assert capsys.readouterr().out == "." * (1 + 1 + 20)
