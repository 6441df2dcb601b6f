"""What the import contracts in pyproject.toml can't say."""

import ast
import graphlib
import re

from support import ROOT

SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(
        ".__init__"
    ): path.read_text()
    for path in (ROOT / "owca_plugin").rglob("*.py")
}


def imports_of(source):
    for node in ast.walk(ast.parse(source)):
        for alias in node.names if isinstance(node, ast.ImportFrom) else ():
            yield (
                f"{node.module}.{alias.name}"
                if f"{node.module}.{alias.name}" in SOURCES
                else node.module
            )


def test_no_modules_import_each_other_in_a_circle():
    graph = {name: set(imports_of(source)) & set(SOURCES) for name, source in SOURCES.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(SOURCES)


def test_only_the_run_makes_and_fills_blocks():
    makers = [name for name, text in SOURCES.items() if re.search(r"\bBlock\(|\._admit\(f", text)]
    assert makers == ["owca_plugin.run"]


def test_only_the_guide_sees_the_values_of_its_vectors():
    readers = [name for name, text in SOURCES.items() if re.search(r"(?<!self)\._rows\b", text)]
    assert sorted(readers) == ["owca_plugin.guide.neighbours", "owca_plugin.guide.vectors"]
