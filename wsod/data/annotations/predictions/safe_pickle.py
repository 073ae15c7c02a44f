"""Load an untrusted pickle of lists, numbers and NumPy arrays.

Any other class could run code, and NumPy's constructors allocate whatever shape the file states. So each
global that an array needs resolves to a stub, which builds arrays only over bytes in the file.
"""

import io
import pickle
from pathlib import Path
from typing import Any

import numpy as np

MAX_EXPANSION = 4  # elements per byte of the file: references can repeat an array without limit


class _DtypeStub:
    def __init__(self, code: str, *_flags: Any) -> None:
        self.code = code

    def __setstate__(self, state: tuple) -> None:
        self.code = state[1] + self.code  # its byte order


class _ArrayStub:
    def __init__(self, *_placeholders: Any) -> None:
        self.values = np.zeros(0)

    def __setstate__(self, state: tuple) -> None:
        shape, dtype_stub, is_fortran, content = state[-4:]
        self.values = _decode_array(content, dtype_stub, shape, "F" if is_fortran else "C")


def _decode_array(
    content: bytes | str, dtype_stub: _DtypeStub, shape: tuple = (), order: Any = "C"
) -> np.ndarray:
    dtype = np.dtype(dtype_stub.code)
    if dtype.kind not in "biuf":
        raise ValueError(f"it holds an array of {dtype}, and only numbers are allowed")
    return np.frombuffer(_convert_to_bytes(content), dtype).reshape(shape, order=order)


def _convert_to_bytes(content: Any = b"", _encoding: str = "") -> Any:
    """Return `content` as bytes, which old protocols store as Latin-1 text. `_encoding` is ignored."""
    return content.encode("latin1") if isinstance(content, str) else content


STUBS: dict[tuple[str, str], Any] = {
    ("numpy", "dtype"): _DtypeStub,
    ("numpy", "ndarray"): None,
    ("numpy.core.multiarray", "_reconstruct"): _ArrayStub,
    ("numpy.core.multiarray", "scalar"): lambda dtype_stub, content: _decode_array(
        content, dtype_stub
    ).item(),
    ("numpy.core.numeric", "_frombuffer"): _decode_array,
    ("_codecs", "encode"): _convert_to_bytes,
    ("__builtin__", "bytes"): _convert_to_bytes,
}


# The Python unpickler, because the C one allocates by any index or length that the file names.
class _Unpickler(pickle._Unpickler):
    dispatch = pickle._Unpickler.dispatch.copy()

    def find_class(self, module: str, name: str) -> Any:
        key = (module.replace("._core.", ".core."), name)
        if key not in STUBS:
            raise ValueError(f"it holds a {module}.{name}, and only arrays, lists and numbers are allowed")
        return STUBS[key]

    def _load_byte_array(self: Any) -> None:
        self.append(self.read(int.from_bytes(self.read(8), "little")))

    dispatch[pickle.BYTEARRAY8[0]] = _load_byte_array  # type: ignore[assignment]


def load_arrays(path: Path) -> Any:
    """Load the pickle at `path` as nested dicts, lists, scalars and read-only numeric arrays."""
    content = path.read_bytes()
    remaining_elements = MAX_EXPANSION * len(content)

    def unwrap_value(value: Any) -> Any:
        nonlocal remaining_elements
        value = value.values if isinstance(value, _ArrayStub) else value
        remaining_elements -= 1 + (value.size if isinstance(value, np.ndarray) else 0)
        if remaining_elements < 0:
            raise ValueError("it repeats its own contents many times over")
        if isinstance(value, dict):
            return {key: unwrap_value(item) for key, item in value.items()}
        return [unwrap_value(item) for item in value] if isinstance(value, list | tuple) else value

    return unwrap_value(_Unpickler(io.BytesIO(content), encoding="latin1").load())
