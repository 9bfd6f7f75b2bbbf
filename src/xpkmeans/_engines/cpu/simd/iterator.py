"""Iterators for kernels. Numba's generators would double the time to compile a short one."""

from collections.abc import Callable, Sequence
from typing import Any

from numba import types
from numba.core.imputils import RefType, iternext_impl
from numba.extending import lower_builtin, models, register_model

from .primitive import NumbaType, Value


class CallingType(types.SimpleIteratorType):  # type: ignore[misc]
    """It calls a routine on some state for each integer, until that returns a negative one."""

    def __init__(self, routine: Callable[[Any], int], state: NumbaType) -> None:
        self.routine, self.state = routine, state
        super().__init__(f"Calling({routine.__name__}, {state})", types.intp)


class _CallingModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, calling: CallingType) -> None:
        super().__init__(manager, calling, manager.lookup(calling.state).get_value_type())


def _next(context: Any, builder: Any, signature: Any, values: Sequence[Value], result: Any) -> None:
    (calling,) = signature.args
    routine = types.Dispatcher(calling.routine)
    call = routine.get_call_type(context.typing_context, (calling.state,), {})
    number = context.get_function(routine, call)(builder, values)
    result.set_valid(builder.icmp_signed(">=", number, number.type(0)))
    result.yield_(number)


register_model(CallingType)(_CallingModel)
lower_builtin("iternext", CallingType)(iternext_impl(RefType.UNTRACKED)(_next))
