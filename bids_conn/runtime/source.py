"""Read this package's own source, to tell when something that was kept is out of date."""

import ast
import hashlib
import re
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
#: A module, and a name at its top.
_Definition = tuple[str, str]


@cache
def folders_digest(*folders: Path, also: str = "") -> str:
    """Digest all the Python files under some folders, and any further text."""
    files = [path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.py"))]
    return hashlib.sha256(b"".join([also.encode(), *files])).hexdigest()[:16]


@cache
def code_digest(module: str, name: str) -> str:
    """Digest a function, and every function, class and constant of this package that it reaches.

    Comments, docstrings, layout, the version and the files in which they stand play no part.
    """
    reached, waiting = {}, [(module, name)]
    while waiting:
        if (each := waiting.pop()) not in reached:
            reached[each], used = _read_definition(*each)
            waiting += used
    texts = sorted(filter(None, reached.values()))
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:16]


def _read_definition(module: str, name: str) -> tuple[str, list[_Definition]]:
    """Return a definition as bare text, and those that it may use."""
    statements, imported = _read_module(module)
    if name not in statements or name == "__version__":
        return "", [imported[name]] if name in imported else []
    used = []
    for node in ast.walk(statements[name]):
        match node:
            case ast.Name(id=word):
                used.append((module, word))
            case ast.Attribute(value=ast.Name(id=word), attr=member) if word in imported:
                used.append((".".join(imported[word]), member))
    return re.sub(r"\n *from bids_conn.*", "", ast.unparse(statements[name])), used


@cache
def _read_module(module: str) -> tuple[dict[str, ast.stmt], dict[str, _Definition]]:
    """Return the statement that defines each name, and where each imported name is from."""
    stem = PACKAGE.parent.joinpath(*module.split("."))
    files = filter(Path.is_file, (stem / "__init__.py", stem.with_suffix(".py")))
    path = next(files, None) if stem.is_relative_to(PACKAGE) else None
    tree = ast.parse(path.read_bytes() if path else "")
    statements, imported = dict[str, ast.stmt](), dict[str, _Definition]()
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            imported |= {n.asname or n.name: (str(node.module), n.name) for n in node.names}
        elif isinstance(node, ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
    for node in tree.body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            statements[node.name] = node
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            statements |= dict.fromkeys(re.findall(r"\w+", ast.unparse(target)), node)
    return statements, imported
