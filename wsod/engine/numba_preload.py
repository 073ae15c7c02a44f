"""Importing this initializes Numba's compiler, as the first call of a kernel would in every forked job."""

from numba.core.registry import cpu_target

cpu_target.typing_context.refresh()
cpu_target.target_context.refresh()
