"""`autotune.einsum`: NumPy's einsum as a fused function, one for each subscripts."""

import inspect
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from autotune.library import Plan
from autotune.python.fuse import Fused
from autotune.runtime.settings import Dynamic, PathLike, checked_dynamic
from space.errors import InputError
from space.frontend.tracing.operands import is_traced
from space.frontend.tracing.subscripts import text_and_operands

if TYPE_CHECKING:
    from autotune.search.job import Result

MOST_KERNELS = 256


class _Einsum(Fused):
    refusals = ()  # type: ignore[assignment]  # it is a kernel or an error


class Einsum:
    """Called as `numpy.einsum` is. Its methods take the same arguments, and then their options."""

    def __call__(
        self,
        *arguments: Any,
        out: Any = None,
        dtype: Any = None,
        optimize: Any = None,
        **others: Any,
    ) -> Any:
        """The order of the products is always chosen, whatever `optimize` says."""
        if others:
            raise InputError(f"einsum does not take {min(others)}=. It takes out= and dtype=.")
        subscripts, operands = text_and_operands(arguments)
        if not all(type(each) is np.ndarray for each in operands):
            if is_traced(operands):
                return np.einsum(subscripts, *operands, out=out, dtype=dtype)
            operands = [np.asarray(x) if isinstance(x, list | tuple) else x for x in operands]
        kernel = _shared_kernel(subscripts, dtype)
        if len(operands) != len(kernel.parameters):
            raise InputError(
                f"{kernel.name} is for {len(kernel.parameters)} operand(s), "
                f"and {len(operands)} came."
            )
        return kernel(*operands) if out is None else kernel(*operands, out=out)

    def __repr__(self) -> str:
        return "<autotune.einsum>"

    def kernel(
        self,
        subscripts: str,
        *,
        dtype: Any = None,
        db: PathLike | None = None,
        threads: int | None = None,
        dynamic: Iterable[str] | bool | None = None,
        fastmath: bool = False,
    ) -> Fused:
        """A function of the operands alone, with all the methods of a kernel."""
        if not isinstance(subscripts, str):
            raise InputError(f'Subscripts are text, such as "ij,jk->ik", not {subscripts!r}.')
        if not isinstance(fastmath, bool):
            raise InputError(f"fastmath must be True or False, not {fastmath!r}.")
        if db is None and threads is None and dynamic is None and not fastmath:
            return _shared_kernel(subscripts, dtype)
        return _kernel(subscripts, dtype, db, threads, checked_dynamic(dynamic), fastmath)

    def tune(self, subscripts: str, *operands: Any, dtype: Any = None, **options: Any) -> "Result":
        return self.kernel(subscripts, dtype=dtype).tune(*operands, **options)

    def plan(self, subscripts: str, *operands: Any, dtype: Any = None, **options: Any) -> Plan:
        return self.kernel(subscripts, dtype=dtype).plan(*operands, **options)

    def show(self, subscripts: str, *operands: Any, dtype: Any = None, **options: Any) -> str:
        return self.kernel(subscripts, dtype=dtype).show(*operands, **options)

    def explain(self, subscripts: str, *operands: Any, dtype: Any = None, **options: Any) -> Any:
        return self.kernel(subscripts, dtype=dtype).explain(*operands, **options)


def _kernel(
    subscripts: str,
    dtype: Any,
    db: PathLike | None = None,
    threads: int | None = None,
    dynamic: Dynamic = None,
    fastmath: bool = False,
) -> Fused:
    def function(*operands: Any) -> Any:
        return np.einsum(subscripts, *operands, dtype=dtype)

    names = [f"x{n}" for n in range(subscripts.count(",") + 1)]
    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    function.__name__ = f"einsum({''.join(subscripts.split())})"
    return _Einsum(function, db, threads, dynamic=dynamic, fastmath=fastmath)


@lru_cache(MOST_KERNELS)
def _shared_kernel(subscripts: str, dtype: Any) -> Fused:
    return _kernel(subscripts, dtype)


einsum = Einsum()
