"""Running compiled programs on all of a CPU's cores. One program keeps to about one."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from weakref import WeakKeyDictionary

import jax

from bootfit.core.equations import all_equations

#: On a CPU these share their work out to XLA's thread pool from one of its threads, and wait.
#: If every thread does so at once none is left to work, so programs with them take turns.
_POOL_USERS = {"cholesky", "eig", "eigh", "fft", "geqrf", "lu", "qr", "svd", "triangular_solve"}
_POOL_USERS |= {"hessenberg", "householder_product", "schur", "tridiagonal", "tridiagonal_solve"}
POOL_LOCK = threading.Lock()
_verdicts: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()


def cores() -> int:
    return os.process_cpu_count() or 1


def waits_for_pool(jaxpr: Any) -> bool:
    if jaxpr not in _verdicts:
        _verdicts[jaxpr] = any(e.primitive.name in _POOL_USERS for e in all_equations(jaxpr))
    return _verdicts[jaxpr]


def side_by_side(program: Callable[..., Any], jaxpr: Any, calls: Sequence[Any]) -> list[Any]:
    """The compiled ``jaxpr``'s result for each of these tuples of arguments."""
    # Another thread would narrow float64 arrays, unless they are JAX's already.
    calls = jax.device_put(calls)
    if len(calls) == 1 or waits_for_pool(jaxpr):
        return [program(*arguments) for arguments in calls]
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda given: jax.block_until_ready(program(*given)), calls))
