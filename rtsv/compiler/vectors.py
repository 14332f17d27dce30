"""The Numba type of a SIMD vector, and the LLVM IR of its operators and intrinsics."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from rtsv.compiler.intrinsics import register_intrinsic
from rtsv.kernel import simd
from rtsv.kernel.records import LANES

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(ir.IntType(32), LANES)
_FMA_FLAGS = ("contract",)  # allows fused multiply-add and nothing else: NaN and rounding order keep their meaning
_MANTISSA_BITS = 23
_SQRT_HALF_BITS = 0x3F3504F3
# Chebyshev interpolants, lowest power first; both results are accurate to 1e-6.
_EXP2 = (1.00000008, 0.693147188, 0.240221075, 0.0555035711, 0.00967603192, 0.00133908634)
_LOG1P_OVER_F = (1.00000103, -0.500008774, 0.333135633, -0.249203363, 0.205254436, -0.185738401, 0.116578061)

type Emitter = Callable[..., Any]


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="Vector")


_VECTOR = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _cast_to_vector(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if numba_type == _VECTOR:
        return value
    scalar = context.cast(builder, value, numba_type, types.float32)
    first = builder.insert_element(_FLOATS(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTS(None))


def _make_generator(emit: Emitter) -> Emitter:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = [_cast_to_vector(context, builder, *pair) for pair in zip(args, signature.args, strict=True)]
        return emit(builder, *operands)

    return generate_code


def _make_unary(emit: Emitter, result: Any = _VECTOR) -> Any:
    def implement(_: Any, a: Any) -> Any:
        return result(a), _make_generator(emit)

    return implement


def _make_binary(emit: Emitter) -> Any:
    def implement(_: Any, a: Any, b: Any) -> Any:
        return _VECTOR(a, b), _make_generator(emit)

    return implement


def _get_vector_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array_type = signature.args[0]
    array = context.make_array(array_type)(context, builder, args[0])
    start = context.cast(builder, args[1], signature.args[1], types.intp)
    if context.enable_boundscheck:
        for index in (start, builder.add(start, start.type(LANES - 1))):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    vector = ir.VectorType(context.get_data_type(array_type.dtype), LANES)
    return builder.bitcast(builder.gep(array.data, [start]), vector.as_pointer())


def _implement_load(_: Any, array: Any, start: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = builder.load(_get_vector_pointer(context, builder, signature, args), align=array.dtype.bitwidth // 8)
        return values if array.dtype == types.float32 else builder.sitofp(values, _FLOATS)

    is_supported = array.layout == "C" and array.dtype in (types.float32, types.int32, types.int8)
    return (_VECTOR(array, start), generate_code) if is_supported else None


def _implement_store(_: Any, array: Any, start: Any, values: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        values = args[2]
        if array.dtype == types.int8:
            rounded = builder.fptosi(builder.fadd(values, _broadcast_float(0.5)), _INTS)
            values = builder.trunc(rounded, ir.VectorType(ir.IntType(8), LANES))
        builder.store(values, _get_vector_pointer(context, builder, signature, args), align=array.dtype.bitwidth // 8)

    is_supported = array.layout == "C" and array.dtype in (types.float32, types.int8)
    return (types.void(array, start, _VECTOR), generate_code) if is_supported else None


def _make_arithmetic(instruction: str) -> Emitter:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=_FMA_FLAGS)


def _make_selection(comparison: str) -> Emitter:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


_add, _subtract, _multiply, _divide = map(_make_arithmetic, ("fadd", "fsub", "fmul", "fdiv"))
_maximum, _minimum = _make_selection(">"), _make_selection("<")


def _make_reduction(combine: Emitter) -> Emitter:
    def emit(builder: Any, values: Any) -> Any:
        for step in (LANES >> shift for shift in range(1, LANES.bit_length())):
            swapped = builder.shuffle_vector(values, values, _INTS([lane ^ step for lane in range(LANES)]))
            values = combine(builder, values, swapped)
        return builder.extract_element(values, ir.IntType(32)(0))

    return emit


def _broadcast_float(value: float) -> Any:
    return _FLOATS([value] * LANES)


def _broadcast_int(value: int) -> Any:
    return _INTS([value] * LANES)


def _evaluate_polynomial(builder: Any, x: Any, coefficients: tuple[float, ...]) -> Any:
    value = _broadcast_float(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        value = _add(builder, _multiply(builder, value, x), _broadcast_float(coefficient))
    return value


def _exp(builder: Any, x: Any) -> Any:
    """e^x = 2^n 2^f with |f| <= 1/2."""
    clipped = _minimum(builder, _maximum(builder, x, _broadcast_float(-40.0)), _broadcast_float(40.0))
    power = _multiply(builder, clipped, _broadcast_float(1.442695041))
    biased = builder.fptosi(builder.fadd(power, _broadcast_float(127.5)), _INTS)
    fraction = _subtract(builder, power, builder.sitofp(builder.sub(biased, _broadcast_int(127)), _FLOATS))
    scale = builder.bitcast(builder.shl(biased, _broadcast_int(_MANTISSA_BITS)), _FLOATS)
    return _multiply(builder, scale, _evaluate_polynomial(builder, fraction, _EXP2))


def _log(builder: Any, x: Any) -> Any:
    """ln x = n ln 2 + ln(1 + f), with 1 + f within a factor sqrt 2 of one."""
    bits = builder.bitcast(x, _INTS)
    exponent = builder.ashr(builder.sub(bits, _broadcast_int(_SQRT_HALF_BITS)), _broadcast_int(_MANTISSA_BITS))
    mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, _broadcast_int(_MANTISSA_BITS))), _FLOATS)
    fraction = _subtract(builder, mantissa, _broadcast_float(1.0))
    exponent_term = _multiply(builder, builder.sitofp(exponent, _FLOATS), _broadcast_float(0.6931471806))
    return _add(
        builder, _multiply(builder, fraction, _evaluate_polynomial(builder, fraction, _LOG1P_OVER_F)), exponent_term
    )


def _sqrt(builder: Any, x: Any) -> Any:
    function = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(_FLOATS, [_FLOATS]), f"llvm.sqrt.v{LANES}f32"
    )
    return builder.call(function, [x])


register_intrinsic(simd.load, _implement_load)
register_intrinsic(simd.store, _implement_store)
register_intrinsic(simd.broadcast, _make_unary(lambda _, value: value))
register_intrinsic(simd.exp, _make_unary(_exp))
register_intrinsic(simd.log, _make_unary(_log))
register_intrinsic(simd.sqrt, _make_unary(_sqrt))
register_intrinsic(simd.reduce_sum, _make_unary(_make_reduction(_add), types.float32))
register_intrinsic(simd.reduce_max, _make_unary(_make_reduction(_maximum), types.float32))
register_intrinsic(simd.maximum, _make_binary(_maximum))
register_intrinsic(simd.minimum, _make_binary(_minimum))


def _register_operators(operators: tuple[Any, ...], emit: Emitter) -> None:
    """Lower `operators` directly. With `overload`, each use would be another function to compile."""
    for each in operators:
        type_callable(each)(lambda _: lambda a, b: _VECTOR if _VECTOR in (a, b) else None)
        for pair in ((_VECTOR, _VECTOR), (_VECTOR, types.Number), (types.Number, _VECTOR)):
            lower_builtin(each, *pair)(_make_generator(emit))


_register_operators((operator.add, operator.iadd), _add)
_register_operators((operator.sub, operator.isub), _subtract)
_register_operators((operator.mul, operator.imul), _multiply)
_register_operators((operator.truediv,), _divide)
