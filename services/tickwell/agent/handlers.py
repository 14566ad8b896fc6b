"""Handlers: declaring them, finding them by name, and loading the modules that hold them."""

import importlib
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, overload

from tickwell.model.errors import InvalidArgument

Function = TypeVar("Function", bound=Callable[..., Any])

_MARK = "__tickwell_handler__"


class Handler(NamedTuple):
    name: str
    function: Callable[..., Any]
    isolated: bool
    # Where a worker process finds it again.
    module: str
    file: str


registry: dict[str, Handler] = {}
# The first two functions seen under one name. Only an agent that would have to choose minds.
_clashes: dict[str, tuple[Handler, Handler]] = {}


@overload
def handler(function: Function, /) -> Function: ...
@overload
def handler(*, name: str | None = None, isolated: bool = False) -> Callable[[Function], Function]: ...
def handler(
    function: Function | None = None, /, *, name: str | None = None, isolated: bool = False
) -> Function | Callable[[Function], Function]:
    """Makes a function, async or plain, available to jobs under its own name or `name`.

    With `isolated=True` it runs in a warm worker process, which uses other cores and can be killed.
    """

    def declare(function: Function) -> Function:
        declared = _describe(function, name, isolated)
        earlier = registry.get(declared.name)
        if earlier and earlier.file != declared.file:
            _clashes.setdefault(declared.name, (earlier, declared))
        registry[declared.name] = declared
        if inspect.isfunction(function):
            setattr(function, _MARK, declared)
        return function

    return declare if function is None else declare(function)


def handler_of(function: Callable[..., Any]) -> Handler:
    """What `@handler` recorded of a function; for any other, what it would record."""
    declared: Handler | None = getattr(function, _MARK, None)
    return declared or _describe(function, None, False)


def _describe(function: Callable[..., Any], name: str | None, isolated: bool) -> Handler:
    if not callable(function):
        raise InvalidArgument(f"{function!r} is not a function; to name one, write @handler(name=...)")
    name = name or getattr(function, "__name__", "")
    if not name or name == "<lambda>":
        raise InvalidArgument(f"{function!r} has no name; give it one with handler(name=...)")
    try:
        inspect.signature(function, follow_wrapped=False).bind(None)
    except TypeError:
        raise InvalidArgument(f"handler {name} must take one argument: def {name}(ctx)") from None
    module = getattr(function, "__module__", "")
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    if isolated and ("<locals>" in getattr(function, "__qualname__", "") or not os.path.isfile(file)):
        raise InvalidArgument(
            f"a worker process cannot import isolated handler {name}; define it at the top level of a file"
        )
    return Handler(name, function, isolated, module, file and os.path.abspath(file))


class Map:
    """What a grid task returns to have `handler` run once for each of `items`.

    `items` is any iterable of JSON values, sync or async. It is read as the scheduler takes it.
    """

    __slots__ = ("handler", "items")

    def __init__(self, handler: Callable[..., Any] | str, items: Iterable[Any] | AsyncIterable[Any]) -> None:
        if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable | AsyncIterable):
            raise TypeError(f"Map takes a list, range or generator of items, not {type(items).__name__}")
        if not handler:
            raise TypeError("Map takes a handler, or a handler's name")
        self.handler = handler if isinstance(handler, str) else handler_of(handler).name
        self.items = items

    def __repr__(self) -> str:
        return f"Map({self.handler}, {self.items!r})"


def load_modules(modules: Iterable[str]) -> None:
    """Imports each dotted name or `.py` path, so that its handlers are in the registry."""
    known = set(_clashes)
    for module in modules:
        try:
            if module.endswith(".py") or os.sep in module:
                import_file(Path(module))
            else:
                # As under `python -m`, but last, so that a stray file shadows no installed package.
                if os.getcwd() not in sys.path:
                    sys.path.append(os.getcwd())
                importlib.import_module(module)
        except (Exception, SystemExit) as error:
            raise InvalidArgument(
                f"cannot import {module}: {_import_fault(error)}", reason="BAD_MODULE", field="module"
            ) from None
    for name in _clashes.keys() - known:
        first, second = _clashes.pop(name)
        raise InvalidArgument(
            f"handler {name} is defined in both {first.file} and {second.file}; "
            "rename one, or use @handler(name=...)",
            reason="DUPLICATE_HANDLER",
            field="module",
        )


def import_file(path: Path) -> None:
    """Imports a file once, under its stem unless that names another module. It can import its neighbours."""
    path = path.expanduser().absolute()
    if not path.is_file() or path.suffix != ".py":
        raise FileNotFoundError(f"there is no Python file at {path}")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    name = path.stem.replace(".", "_").strip("_")
    while origin_of(name) not in (None, path.resolve()):
        name += "_"
    if name in sys.modules:
        return
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise


def origin_of(module: str) -> Path | None:
    """The file that importing this name gives, or None if the name is free."""
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        spec = None
    return Path(spec.origin or "").resolve() if spec else None


def _import_fault(error: BaseException) -> str:
    fault = f"{type(error).__name__}: {' '.join(str(error).split())}"
    ours = (os.path.dirname(__file__), os.path.dirname(importlib.__file__), "<")
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)
    ]
    if frames:
        return f"{fault} ({frames[-1].filename}, line {frames[-1].lineno})"
    if isinstance(error, ModuleNotFoundError):
        return f"{fault}; give an installed module's dotted name or a .py file's path"
    return fault
