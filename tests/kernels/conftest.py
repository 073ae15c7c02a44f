import numba
import pytest

from wsod.kernels import threads


@pytest.fixture
def use_threads(monkeypatch):
    """Set the kernels' thread count to any number, whatever the machine's cores."""

    def not_started():
        raise ValueError("Threading layer is not initialized.")

    monkeypatch.setattr(numba, "threading_layer", not_started)

    def run_kernel(count):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", count)
        assert threads.get_thread_count() == count

    return run_kernel
