"""What may be asked of an element type. `dtype.isbuiltin` may not: it is 0 for NumPy's own types once unpickled."""

from .types import DType


def is_foreign(dtype: DType) -> bool:
    """Whether NumPy lacks the type, and has it from ml_dtypes."""
    return dtype.type.__module__ != "numpy"


def is_plain(dtype: DType) -> bool:
    """Whether it is one of NumPy's own numbers in this machine's byte order, which a runtime can read in place."""
    return dtype.kind in "biufc" and dtype.isnative and not is_foreign(dtype)
