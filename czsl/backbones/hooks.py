"""Ways into a library's forward pass, so that czsl need not rewrite it for each architecture."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn


@contextmanager
def hooked(modules: Iterable[nn.Module], hook: Callable[..., Any], before: bool = False) -> Iterator[None]:
    """Calls `hook(module, args, kwargs, output)` after each of `modules`, or `hook(module, args, kwargs)` before."""
    thread = threading.get_ident()

    def in_this_thread(*arguments: Any) -> Any:  # a server may run one model in several
        return hook(*arguments) if threading.get_ident() == thread else None

    with ExitStack() as handles:
        for module in modules:
            register = module.register_forward_pre_hook if before else module.register_forward_hook
            handles.enter_context(register(in_this_thread, with_kwargs=True))
        yield


def state_of(output: Any) -> Tensor:
    """Some blocks return their attention weights too."""
    return output[0] if isinstance(output, tuple) else output
