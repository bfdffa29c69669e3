"""Whether a model's code builds something once that all its models would use, as far as its text shows.

Earlier releases let such a thing learn from every fold, so the folds that they stored for this code get another key.
A wrong yes costs one more training, so doubtful cases count.
"""

import ast
import re
from collections.abc import Iterator

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_CONTAINERS = (ast.List, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp)
_WRITERS = {"append", "extend", "insert", "add", "update", "setdefault", "pop"}
_LEARNS_NOTHING = re.compile(
    r"(CrossEntropy|BCE|BCEWithLogits|NLL|MSE|L1|SmoothL1|Huber|KLDiv)Loss|Identity|ReLU|LeakyReLU|GELU|SiLU|ELU|Tanh"
    r"|Sigmoid|Dropout|Path|with_name|resolve|getLogger|device|is_available|getenv|TypeVar|int|float|str|bool|tuple|range|len|min|max|sqrt|log"
)


def _last_name(node: ast.AST) -> str:
    """`c` of `a.b.c[0]`."""
    while isinstance(node, ast.Subscript):
        node = node.value
    return getattr(node, "attr", getattr(node, "id", ""))


def _names(node: ast.AST) -> set[str]:
    return {_last_name(part) for part in ast.walk(node) if isinstance(part, ast.Name | ast.Attribute)}


def _run_once(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes outside functions."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, _FUNCTIONS):
            yield child
            yield from _run_once(child)


def _outlives_its_call(function: ast.AST) -> bool:
    """Whether it sets a global or an attribute of a class or module, or makes a class, which sees its variables."""
    nodes = list(ast.walk(function))
    local = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    local |= {node.arg for node in nodes if isinstance(node, ast.arg) and node.arg != "cls"}
    owners = [node.value for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)]
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    owners += [call.args[0] for call in calls if _last_name(call.func) == "setattr" and call.args]
    return (
        any(isinstance(node, ast.Global | ast.Nonlocal | ast.ClassDef) for node in nodes)
        or any(_last_name(call.func) in ("register", "globals") for call in calls)
        or any(_names(owner) & {"type", "__class__"} or not _names(owner) & local for owner in owners)
    )


def _written(function: ast.AST) -> Iterator[str]:
    """The names of the containers that it changes."""
    for node in ast.walk(function):
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            yield _last_name(node)
        elif isinstance(node, ast.AugAssign):
            yield _last_name(node.target)
        elif isinstance(node, ast.Attribute) and node.attr in _WRITERS:
            yield _last_name(node.value)


def _can_learn(value: ast.AST, written: bool) -> bool:
    """Whether it is made by a call, or is a container that is empty or written to."""
    for node in [] if isinstance(value, ast.Lambda) else [value, *_run_once(value)]:
        if isinstance(node, ast.Call) and not _LEARNS_NOTHING.fullmatch(_last_name(node.func)):
            return True
        if isinstance(node, _CONTAINERS) and (written or ast.unparse(node) in ("[]", "{}")):
            return True
    return False


def shares_state(texts: list[str]) -> bool:
    """`texts` are the model's files."""
    tree = ast.Module([statement for text in texts for statement in ast.parse(text).body], [])
    nodes = list(ast.walk(tree))
    functions = [node for node in nodes if isinstance(node, _FUNCTIONS)]
    if _names(tree) & {"cache", "lru_cache"} or any(map(_outlives_its_call, functions)):
        return True
    written = {name for function in functions for name in _written(function)}
    given = [node.value for node in _run_once(tree) if isinstance(node, ast.keyword) and node.arg == "options"]
    for function in functions:
        given += filter(None, [*function.args.defaults, *function.args.kw_defaults])
    if any(_can_learn(value, False) for value in given):
        return True
    classes = [node for node in nodes if isinstance(node, ast.ClassDef)]
    used = {name for node in [*functions, *classes, *given] for name in _names(node)}
    used |= {node.name for node in nodes if isinstance(node, ast.alias) and node.asname}
    variables = []
    for node in _run_once(tree):
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            variables.append(({name for target in targets for name in _names(target)}, node.value))
    used |= {each.name for each in classes}
    while reached := [(names, value) for names, value in variables if names & used]:
        if any(_can_learn(value, bool(names & written)) for names, value in reached):
            return True
        variables = [each for each in variables if each not in reached]
        used |= {name for _, value in reached for name in _names(value)}
    return False
