"""Limit the thread pools of the numerical libraries."""

import os
import sys

THREAD_VARIABLES = (
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    "VECLIB_MAXIMUM_THREADS",
)


def set_thread_count(thread_count: int) -> None:
    """Make each library use `thread_count` threads, whether it is imported already or later."""
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(thread_count)))
    if "numpy" in sys.modules:
        from threadpoolctl import threadpool_limits

        threadpool_limits(thread_count, user_api="blas")
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(thread_count)
    if cv2 := sys.modules.get("cv2"):
        cv2.setNumThreads(thread_count)
    if pyarrow := sys.modules.get("pyarrow"):
        pyarrow.set_cpu_count(thread_count)
    if numba := sys.modules.get("numba"):
        numba.config.reload_config()
