"""Running the modules of the target `xla`, through JAX. docs/xla.md describes them."""

from .._errors import PacklaneError


class MissingJaxError(PacklaneError, ImportError):
    pass


try:
    import jax  # noqa: F401
except ImportError as error:
    raise MissingJaxError(
        f"XLA and portable artifacts need JAX: pip install 'packlane[jax]' ({error})"
    ) from error
