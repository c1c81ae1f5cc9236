"""Serving models over the Open Inference Protocol (KServe v2), with Triton's extensions."""

try:
    from .app import App
    from .limits import Limits
    from .process import serve
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"serving needs {error.name}: pip install 'hetero-async[serve]'", name=error.name
    ) from error

__all__ = ["App", "Limits", "serve"]
