"""The BLAS libraries that NumPy may call."""

from functools import cache
from typing import Any

_WITH_UNPACKED_KERNELS = ("SkylakeX", "Cooperlake", "SapphireRapids")


@cache
def libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@cache
def has_unpacked_kernels() -> bool:
    """Whether BLAS multiplies small matrices where they lie. Otherwise it first repacks both."""
    return any(getattr(each, "architecture", None) in _WITH_UNPACKED_KERNELS for each in libraries())
