"""The options that our programs are compiled with on a CPU. No global setting is changed."""

from functools import cache
from typing import Any

import jax

# Sums must be free to reorder, or they are not vectorised. The leave covers a whole program,
# so a user's arithmetic is fenced off (models/evaluation.py), or the program goes without it.
REORDER_SUMS = {
    "xla_cpu_enable_fast_math": True,
    "xla_cpu_fast_math_honor_nans": True,
    "xla_cpu_fast_math_honor_infs": True,
    "xla_cpu_fast_math_honor_division": True,
    "xla_cpu_fast_math_honor_functions": True,
}
# Calling a library for each sum over a few coordinates costs more than the sum.
NO_LIBRARY_FUSIONS = {"xla_cpu_experimental_ynn_fusion_type": ""}
# Hoisting a term of each row out of the solver's loop trades a subtraction for a new array.
NO_HOISTING = {"xla_disable_hlo_passes": "while-loop-invariant-code-motion"}
# The older code generator compiles faster and runs a little slower. It vectorises sums unasked.
QUICK_COMPILATION = {"xla_cpu_use_fusion_emitters": False}


@cache
def cpu_options(one_lane: bool, strict: bool) -> dict[str, Any]:
    """The options that this version of JAX knows. They change only the speed."""
    groups: list[dict[str, Any]] = [
        *[REORDER_SUMS] * (not strict),
        NO_LIBRARY_FUSIONS,
        NO_HOISTING,
        *[QUICK_COMPILATION] * (one_lane or strict),
    ]
    return {
        name: value for group in groups if _known(*group.items()) for name, value in group.items()
    }


@cache
def _known(*options: tuple[str, Any]) -> bool:
    try:
        jax.jit(lambda: (), compiler_options=dict(options)).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
