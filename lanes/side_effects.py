"""Telling whether a new test acts on the tests that share its process, as by patching the product for good.

It only decides whether the old tests are worth a run without that test, so a false alarm costs one run.
"""

import ast
import re
from collections.abc import Collection, Iterator
from posixpath import splitext

_SCRIPT = (
    r"\.only\b|\bf(?:it|describe)\(|\bprocess\.(?:exit|reallyExit|on\(.exit)|\brequire\.cache|\bmock\.module\("
    r"|^(?!module\.exports|exports\b)[\w$]+(?:\(.*\))?(?:\.[\w$]+|\[.*\])+ *=(?![=>])"
    r"|^(?:Object\.(?:assign|definePropert)|(?:(?:const|let|var) \w+ = )?sinon\.(?:stub|replace))"
)
_SIGNS = {
    ".go": r"^func (?:TestMain|init)\(|^var _ = |\b(?:os|syscall)\.Exit\(",
    ".rb": r"^(?:exit|at_exit|RSpec\.configure|(?:class|module) [\w:]+(?<!Test)$)|\bexit!|\bf(?:it|describe) "
    r"|:focus\b|\bfocus: true",
    ".rs": r"\bprocess::exit\(|#\[(?:ctor::)?ctor\b",
    **dict.fromkeys((".java", ".kt"), r"\bSystem\.exit\(|\bexitProcess\(|\.halt\("),
    **dict.fromkeys((".js", ".jsx", ".cjs", ".mjs", ".ts", ".tsx", ".cts", ".mts"), _SCRIPT),
}
_ONLY_FOR_ITSELF = re.compile(r"sys\.path\.\w+|(?:pytest\.)?(?:importorskip|skip)|(?:unittest\.)?SkipTest")
_ENDS_THE_RUN = re.compile(r"os\._exit|pytest\.exit|atexit\.register")
_MAIN_GUARD = "__name__ == '__main__'"


def without_side_effects(path: str, text: str) -> str | None:
    """Return the test file `text` without what acts on other tests, or None if the whole file must go."""
    if not path.endswith(".py"):
        signs = _SIGNS.get(splitext(path)[1])
        return None if signs and re.search(signs, text, re.MULTILINE) else text
    try:
        module = ast.parse(text)
        acting = list(_acting(module, _shared_names(module), is_loading=True))
    except (SyntaxError, ValueError, RecursionError):
        return None  # The project's Python may be newer than Laneway's.
    if not acting:
        return text
    for node in ast.walk(module):
        for _, block in ast.iter_fields(node):
            if isinstance(block, list):
                block[:] = (ast.Pass() if item in acting else item for item in block)
    return f"{ast.unparse(module)}\n"


def _shared_names(module: ast.Module) -> set[str]:
    """Return the names that the module imports. Other tests see the same objects."""
    aliases = (node for node in ast.walk(module) if isinstance(node, ast.alias))
    return {"__import__", *((alias.asname or alias.name).partition(".")[0] for alias in aliases)}


def _acting(parent: ast.AST, shared: Collection[str], *, is_loading: bool) -> Iterator[ast.stmt]:
    """Yield the statements beneath `parent` whose effect outlasts a test."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.If) and ast.unparse(node.test) == _MAIN_GUARD:
            continue
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            marks = " ".join(map(ast.unparse, node.decorator_list))
            if "autouse=True" in marks and re.search("scope='(?:session|package)'", marks):
                yield node
            yield from _acting(node, shared, is_loading=False)
        elif isinstance(node, ast.Expr | ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Delete | ast.Raise):
            if any(_lasts(part, shared) for part in ast.walk(node)) or (
                is_loading and _does_more(node, shared)
            ):
                yield node
        else:
            yield from _acting(node, shared, is_loading=is_loading)


def _lasts(node: ast.AST, shared: Collection[str]) -> bool:
    """Return whether it changes what was imported, or ends the process."""
    match node:
        case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
            return _root(node) in shared
        case ast.Call(ast.Name("setattr" | "delattr"), [target, *_]):
            return _root(target) in shared
        case ast.Call(ast.Attribute(ast.Call(patch), "start" | "__enter__")):
            return "patch" in ast.unparse(patch)
        case ast.Call(function):
            return bool(_ENDS_THE_RUN.fullmatch(ast.unparse(function)))
    return False


def _does_more(statement: ast.stmt, shared: Collection[str]) -> bool:
    """Return whether a statement that runs on import does more than give a value a name."""
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append" | "extend"))):
            return name in shared
        case ast.Expr(ast.Call(function)) | ast.Raise(ast.Call(function) | (ast.Name() as function)):
            return not _ONLY_FOR_ITSELF.fullmatch(ast.unparse(function))
        case ast.Expr(value):
            return not isinstance(value, ast.Constant)
        case ast.Assign([ast.Name("pytest_plugins")]):
            return True
    calls = (ast.unparse(node.func) for node in ast.walk(statement) if isinstance(node, ast.Call))
    return any(re.search(r"(?:^|\.)(?:exit|exec|start|setattr)$", call) for call in calls)


def _root(node: ast.AST) -> str:
    """Return the name with which an expression such as `a.b[c]` begins."""
    return re.split(r"\W", ast.unparse(node))[0]
