"""What an import may have changed, and the caller have put back or deleted since.

Such a variable looks as it was declared. The worker runs that import too, so it must be told.
"""

import ast
from collections.abc import Container, Iterable

from .source_index import declared_global, name_of, nodes_in, root_of


class Undoings:
    """Those in one source. Variables and attributes, by their last names."""

    def __init__(self, tree: ast.AST, imported: Container[str]) -> None:
        self.assigned, self.deleted = set[str](), set[str]()
        self.computes_names = False
        shared = declared_global(tree)
        for node in nodes_in(tree):
            match node:
                case ast.Attribute(attr=name, ctx=ast.Store()) if root_of(node) in imported:
                    self.assigned |= {name, name_of(node.value)}  # which may be a function
                case ast.Attribute(attr=name, ctx=ast.Del()) if root_of(node) != "self":
                    self.deleted.add(name)
                case ast.Name(name, ast.Del()) if name in shared:
                    self.deleted.add(name)
                case ast.Call(
                    ast.Name("setattr" | "delattr" as does), [_, ast.Constant(str(name)), *_]
                ):
                    (self.assigned if does == "setattr" else self.deleted).add(name)
                case ast.Call(ast.Name("setattr" | "delattr" | "vars"), [holder, *_]):
                    self.computes_names |= root_of(holder) in imported
                case ast.Attribute(holder, "__dict__"):
                    self.computes_names |= root_of(holder) in imported


class AllUndoings:
    def __init__(self, sources: Iterable[Undoings]) -> None:
        self.assigned, deleted = set[str](), set[str]()
        self.computes_names = False
        for each in sources:
            self.assigned |= each.assigned
            deleted |= each.deleted
            self.computes_names |= each.computes_names
        deleted |= self.assigned if self.computes_names else set()
        self.deleted = {name for name in deleted if not name.startswith("__")}
