"""Putting back the tests that live in a file with other things: Rust's tests, and doctests."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress

_RUST_TESTS = re.compile(
    r"^(?:#\[[^\n]*\n)*#\[(?:cfg\((?:all\()?|\w+::)?test\b[^\n\]]*\]\s*(?:#\[[^\n]*\s*)*"
    r"(?:pub\S* )?(?:async )?((?:mod|fn) \w+)[^;{]*"
    r"(?:;|\{[^\n]*\}\r?$|\{.*?^\}(?=\s*\Z|\s+^(?:#\[|//|[a-z])))",
    re.MULTILINE | re.DOTALL,
)
"""A test or a module of tests, with its attributes, as rustfmt lays it out."""
_RUST_ITEM = re.compile(
    r"^((?:[ \t]*///.*\n)*)(?:[ \t]*#\[.*\n)*[ \t]*(?:pub\S* )?(?:(?:const|async|unsafe) )*"
    r"((?:fn|struct|enum|trait|type|mod|const|static|macro_rules!) \w+)|^(impl\b.*)",
    re.MULTILINE,
)
_RUST_MODULE_DOCS = re.compile(r"(?:^//!.*\n)+", re.MULTILINE)
_RUST_EXAMPLE = re.compile(r"```(?!text|ignore).*?```", re.DOTALL)
_PYTHON_EXAMPLE = re.compile(
    r"""^[ \t"']*(>>> .*(?:\n(?![ \t]*(?:>>>|"{3}|'{3}))[ \t]*\S.*)*)""", re.MULTILINE
)

_Docs = dict[str, tuple[int, int]]
"""Where the documentation of each definition starts and ends in a file. It may be empty."""


def with_old_rust_tests(old: str, new: str) -> str:
    """Return the Rust source `new` with its tests as `old` has them."""
    kept = {match[0] for match in _RUST_TESTS.finditer(new)}
    if not (edited := {match[1]: match[0] for match in _RUST_TESTS.finditer(old) if match[0] not in kept}):
        return new
    text = _RUST_TESTS.sub(lambda module: edited.pop(module[1], module[0]), new)
    # Those that were deleted follow, each after one blank line, as `cargo fmt --check` wants it.
    return "\n\n".join((text.rstrip(), *edited.values())) + "\n"


def with_old_doctests(path: str, old: str, new: str) -> str:
    """Return `new` with the old documentation of each definition that has lost or changed an example."""
    example = _RUST_EXAMPLE if path.endswith(".rs") else _PYTHON_EXAMPLE

    def loses_one(before: str, after: str) -> bool:
        remaining = (found.split() for found in example.findall(after))
        return not all(found.split() in remaining for found in example.findall(before))

    if not loses_one(old, new):
        return new
    if not path.endswith((".rs", ".py")):
        return old
    find = _rust_docs if path.endswith(".rs") else _python_docs
    with suppress(SyntaxError, ValueError, RecursionError):
        old_docs = {name: old[start:end] for name, (start, end) in find(old).items()}
        for name, (start, end) in sorted(find(new).items(), key=lambda item: item[1], reverse=True):
            if loses_one(docs := old_docs.get(name, ""), new[start:end]):
                new = new[:start] + docs + new[end:]
    return new


def _rust_docs(source: str) -> _Docs:
    module = _RUST_MODULE_DOCS.search(source)
    found, block = {"": module.span() if module else (0, 0)}, ""
    for item in _RUST_ITEM.finditer(source):
        block = item[3] or (block if item[0][0].isspace() else "")
        if item[2]:
            found.setdefault(f"{block} {item[2]}", item.span(1))
    return found


def _python_docs(source: str) -> _Docs:
    starts = [0, *(match.end() for match in re.finditer("\n", source)), len(source)]

    def spans(node: ast.AST, name: str) -> Iterator[tuple[str, tuple[int, int]]]:
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef) and node.body:
            name, first = f"{name}.{getattr(node, 'name', '')}", node.body[0]
            line = min(node.lineno for node in (first, *getattr(first, "decorator_list", ())))
            last = line - 1 if ast.get_docstring(node) is None else first.end_lineno or line
            if line > getattr(node, "lineno", 0):
                yield name, (starts[line - 1], starts[last])
        for task in ast.iter_child_nodes(node):
            yield from spans(task, name)

    return dict(spans(ast.parse(source), ""))
