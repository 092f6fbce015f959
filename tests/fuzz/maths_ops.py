"""Elementwise ops, reductions and products."""

import tensorflow as tf

from tests.fuzz.registry import ANY, BOOLEAN, FLOAT32, FLOATS, INTEGERS, NUMBERS, SIGNED, Kind, add, op


def raw(names, call):
    return {name: lambda d, x, y, name=name: call(getattr(tf.raw_ops, name), d, x, y) for name in names.split()}


def unary(names, domain=lambda x: x):
    return raw(names, lambda function, d, x, y: function(x=domain(x)))


def activations(names):
    return raw(names, lambda function, d, x, y: function(features=x))


def binary(names, domain=lambda y: y):
    return raw(names, lambda function, d, x, y: function(x=x, y=domain(y)))


def reductions(names):
    return raw(names, lambda function, d, x, y: function(input=x, axis=d.axes(), keep_dims=d.flag()))


def not_zero(y):
    return tf.where(tf.equal(y, 0), tf.constant(3, y.dtype), y)


add("unary", SIGNED, Kind.EXACT, **unary("Abs Neg Square ZerosLike OnesLike"))
add("unary", FLOATS, Kind.EXACT, **activations("Relu Relu6"), clip=lambda d, x, y: tf.clip_by_value(x, -1, 1.5))
add("unary", FLOATS, Kind.TOUCHY, **unary("Floor Ceil Round Rint Sign IsNan IsFinite"))
add("unary", FLOAT32, Kind.ROUNDS, **activations("Elu Selu Softplus Softsign LeakyRelu"))
add("unary", FLOAT32, Kind.ROUNDS, **unary("Exp Expm1 Sin Cos Tanh Sigmoid Erf Erfc Atan Asinh Sinh Cosh"))
add("unary", FLOAT32, Kind.ROUNDS, **unary("Log Log1p Sqrt Rsqrt Reciprocal Acosh", lambda x: tf.abs(x) + 1.5))
add("unary", FLOAT32, Kind.ROUNDS, **unary("Asin Acos Atanh Tan", lambda x: tf.tanh(x) / 2))
add("unary", FLOAT32, Kind.ROUNDS, gelu=lambda d, x, y: tf.nn.gelu(x, d.flag()), swish=lambda d, x, y: tf.nn.silu(x))

add("binary", NUMBERS, Kind.EXACT, **binary("AddV2 Sub Mul Maximum Minimum"))
add("binary", SIGNED, Kind.EXACT, **binary("SquaredDifference"), add_n=lambda d, x, y: tf.add_n([x, -x, x * x]))
add("binary", NUMBERS, Kind.TOUCHY, **binary("Less LessEqual Greater GreaterEqual Equal NotEqual"))
add("binary", INTEGERS, Kind.TOUCHY, **binary("FloorDiv FloorMod TruncateDiv TruncateMod", not_zero))
add("binary", INTEGERS, Kind.TOUCHY, **binary("BitwiseAnd BitwiseOr BitwiseXor"), **unary("Invert"))
add("binary", FLOAT32, Kind.TOUCHY, **binary("FloorDiv FloorMod", not_zero))
add("binary", FLOAT32, Kind.TOUCHY_ROUNDS, **binary("DivNoNan Xdivy MulNoNan"), **binary("RealDiv", not_zero))
add("binary", FLOAT32, Kind.ROUNDS, power=lambda d, x, y: tf.pow(tf.abs(x) + 0.5, y))
add("binary", BOOLEAN, Kind.EXACT, **binary("LogicalAnd LogicalOr Equal NotEqual"), **unary("LogicalNot"))
add("binary", NUMBERS, Kind.TOUCHY, where=lambda d, x, y: tf.where(x > y, y, x + x))

add("reduce", SIGNED, Kind.EXACT, **reductions("Sum Max Min Prod"))
add("reduce", (*FLOAT32, *INTEGERS), Kind.ROUNDS, **reductions("Mean"))
add("reduce", BOOLEAN, Kind.EXACT, **reductions("All Any"))
add(
    "reduce",
    FLOAT32,
    Kind.ROUNDS,
    softmax=lambda d, x, y: tf.nn.softmax(x, d.axis()),
    log_softmax=lambda d, x, y: tf.nn.log_softmax(x, d.axis()),
    log_sum_exp=lambda d, x, y: tf.reduce_logsumexp(x, d.axis()),
    variance=lambda d, x, y: tf.math.reduce_variance(x, d.axes()),
)
add(
    "reduce",
    SIGNED,
    Kind.TOUCHY,
    cumsum=lambda d, x, y: tf.cumsum(x, d.axis(), d.flag(), d.flag()),
    arg_max=lambda d, x, y: tf.argmax(x, d.axis(), d.choice(INTEGERS)),
    arg_min=lambda d, x, y: tf.argmin(x, d.axis(), d.choice(INTEGERS)),
    top_k=lambda d, x, y: tf.math.top_k(x, d.randint(1, d.least(-1)))[d.flag()],
)
add("reduce", (*FLOAT32, "int32"), Kind.TOUCHY, sort=lambda d, x, y: tf.sort(x, d.axis()))


@op("cast", ANY, Kind.TOUCHY)
def cast(d, x, y):
    dtype = d.choice(ANY)
    # What a negative float becomes as a byte is not defined.
    return tf.cast(tf.abs(x) if dtype == "uint8" and x.dtype.is_floating else x, dtype)


@op("product", FLOAT32, Kind.TOUCHY)
def dense(d, x, y):
    x, width = d.fixed(x, -1)
    return tf.nn.bias_add(tf.tensordot(x, d.array(x.dtype, width, 3), 1)[None], d.array(x.dtype, 3))


@op("product", FLOAT32, Kind.TOUCHY)
def gram(d, x, y):
    d.need(d.rank > 1)
    flipped = d.flag()
    return tf.matmul(x, x + 1, transpose_a=flipped, transpose_b=not flipped)


@op("product", FLOAT32, Kind.TOUCHY)
def einsum(d, x, y):
    d.need(d.rank)
    letters = "abcde"[: d.rank]
    other = "".join(letter if d.flag() else letter.upper() for letter in letters)
    pool = sorted({*letters, *other})
    return tf.einsum(f"{letters},{other}->{''.join(d.sample(pool, d.randint(0, min(3, len(pool)))))}", x, x - 1)
