"""The sandboxed Jinja that rules and templates share.

A key wins over a method, so `data.items` is the order's items. A value that is null or missing may
be tested, or given a default, but never printed or computed with. Errors quote no data.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, UndefinedError, meta, nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import missing

from ..schema.errors import PostbellError, dotted
from .budget import BUDGET, OverBudget, length_as_text
from .costs import OPERATORS, charge_operator, charged_call, charged_filter

MAX_PART_LENGTH = 2_000_000


class EvaluationError(PostbellError):
    """An expression or a template failed on this data."""


class MissingVariable(EvaluationError):
    pass


class _Unset(UndefinedError):
    def __init__(self, owner: object, name: object, message: str) -> None:
        super().__init__(message)
        self.owner, self.name = owner, name


class Missing(StrictUndefined):
    """False when tested, and an error in any other use."""

    __slots__ = ()

    def __init__(
        self, hint: str | None = None, obj: Any = missing, name: Any = None, exc: Any = None
    ) -> None:
        super().__init__(hint, obj, name, exc or partial(_Unset, obj, name))  # type: ignore[arg-type]

    def __bool__(self) -> bool:  # type: ignore[override]
        return False

    def __repr__(self) -> str:
        self._fail_with_undefined_error()  # else a printed list would show "Undefined"

    def method(self) -> Any:
        """`data.items()` and `data.get(...)` still work where no key has that name."""
        if type(self._undefined_obj) is dict and self._undefined_name in ("get", "items", "keys", "values"):
            return getattr(self._undefined_obj, self._undefined_name)
        return self._fail_with_undefined_error()


class Null(Missing):
    """Like Missing, but it can also be compared: it equals none."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:  # type: ignore[override]
        return is_null(other)

    def __ne__(self, other: object) -> bool:  # type: ignore[override]
        return not is_null(other)

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(None)


def is_null(value: object) -> bool:
    return value is None or isinstance(value, Undefined)


def _null_as_json(value: object) -> None:
    if not isinstance(value, Null):
        str(value)  # a missing value raises here, naming itself
        raise TypeError


def charged_as_text(value: object) -> object:
    BUDGET.spend(length_as_text(value))
    return value


def joined(pieces: Iterable[str]) -> str:
    held = list(pieces)
    if sum(map(len, held)) > MAX_PART_LENGTH:
        raise OverBudget(f"longer than {MAX_PART_LENGTH:,} characters")
    return "".join(held)


class _Generator(CodeGenerator):
    """The sandbox has no hook for loops or for `~`, so they get a filter that no template can name."""

    def visit_Template(self, node: nodes.Template, frame: Frame | None = None) -> None:  # noqa: N802
        for loop in list(node.find_all(nodes.For)):
            loop.iter = _through("(each)", loop.iter)
        for concat in list(node.find_all(nodes.Concat)):
            concat.nodes = [_through("(text)", one) for one in concat.nodes]
        super().visit_Template(node.set_environment(self.environment), frame)  # type: ignore[arg-type]


def _through(name: str, value: nodes.Node) -> nodes.Expr:
    return nodes.Filter(value, name, [], [], None, None, lineno=value.lineno)


class Sandbox(ImmutableSandboxedEnvironment):
    """Renew the budget before each evaluation."""

    code_generator_class = _Generator
    intercepted_binops = OPERATORS
    concat = staticmethod(joined)

    def __init__(self, filters: Mapping[str, Callable[..., Any]] | None = None, **options: Any) -> None:
        super().__init__(**options)
        every: dict[str, Any] = {**self.filters, **(filters or {})}
        self.filters = {name: charged_filter(name, function) for name, function in every.items()}
        self.filters |= {"(each)": lambda items: BUDGET.each(items), "(text)": charged_as_text}
        self.tests["none"] = is_null
        self.policies["json.dumps_kwargs"] = {"default": _null_as_json}
        self.globals = {name: self.globals[name] for name in ("range", "dict", "namespace")}

    def make_globals(self, d: Any) -> Any:
        return {**self.globals, **(d or {})}  # the default, a ChainMap, triples the cost of a render

    def getattr(self, obj: Any, attribute: str) -> Any:
        if type(obj) is dict:
            return obj.get(attribute) or self._key(obj, attribute)
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        return self._key(obj, argument) if type(obj) is dict else super().getitem(obj, argument)

    def call(self, context: Context, obj: Any, /, *arguments: Any, **keywords: Any) -> Any:
        function = obj.method() if isinstance(obj, Missing) else obj
        return charged_call(self, partial(super().call, context), function, arguments, keywords)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        charge_operator(operator, left, right)
        return self.binop_table[operator](left, right)

    def call_test(self, *arguments: Any, **keywords: Any) -> Any:
        BUDGET.spend()  # `select` and its kin loop by themselves
        return super().call_test(*arguments, **keywords)

    def _key(self, owner: dict[Any, Any], key: Any) -> Any:
        value = owner.get(key)
        if value is None:
            return (Null if key in owner else self.undefined)(obj=owner, name=key)
        return value


def compiled(compile_source: Callable[[str], Any], source: str) -> Any:
    BUDGET.renew()  # constants are computed now
    try:
        return compile_source(source)
    except (RecursionError, SyntaxError):
        raise ValueError("is nested too deeply") from None
    except TemplateSyntaxError as error:
        line = f" (its line {error.lineno})" if "\n" in source.strip() else ""
        raise ValueError(f"{error.message}{line}") from None


def check_variables(sandbox: Sandbox, source: str, variables: Collection[str]) -> set[str]:
    """The variables that a template reads, once it is sure that they all exist."""
    reads = meta.find_undeclared_variables(sandbox.parse(source))
    if unknown := sorted(reads - set(variables)):
        raise ValueError(f"{unknown[0]} is not a variable here (there are {', '.join(variables)})")
    return reads


def explain_failure(error: Exception, source: str, context: Mapping[str, object]) -> EvaluationError:
    """Say what went wrong without quoting a value, since the answer goes into the trail."""
    if isinstance(error, EvaluationError):
        return error
    if isinstance(error, OverBudget):
        return EvaluationError(str(error))
    if isinstance(error, _Unset):
        # A key that is not in the source comes from the data.
        steps = [*(_path_to(error.owner, context) or ()), error.name if isinstance(error.name, str) else None]
        shown = (one if isinstance(one, int) or (one and one in source) else "[...]" for one in steps)
        return MissingVariable(f"{dotted(shown)} is missing or null")
    if isinstance(error, SecurityError):
        return EvaluationError("the sandbox refuses this operation")
    # Python's own wording for mismatched types names the types alone.
    mismatch = isinstance(error, TypeError) and "supported" in str(error)
    return EvaluationError(f"{type(error).__name__}: {error}" if mismatch else type(error).__name__)


def _path_to(wanted: object, value: object) -> list[str | int] | None:
    if value is wanted:
        return []
    if isinstance(value, Mapping | list):
        for step, member in value.items() if isinstance(value, Mapping) else enumerate(value):
            if (rest := _path_to(wanted, member)) is not None:
                return [step, *rest]
    return None
