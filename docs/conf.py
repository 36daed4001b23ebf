"""Sphinx settings for the manual. `make docs` builds it."""

import inspect
import pkgutil
import re
from pathlib import Path

from docutils import nodes
from sphinx.ext.napoleon.docstring import NumpyDocstring
from sphinx.util import logging
from sphinx.util.docutils import SphinxDirective

import symdyn

ROOT = Path(__file__).parent.parent
PINNED = ROOT / "tests" / "release" / "public.txt"
# Each public Python name, and whether users call it.
PUBLIC = {
    name: bool(call)
    for name, call in re.findall(r"^(symdyn\.[\w.]+)(\(?)", PINNED.read_text(), re.M)
}

project = "symdyn"
release = symdyn.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

myst_fence_as_directive = ["math"]
myst_heading_anchors = 3

default_role = "code"
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the docstrings give the types
napoleon_google_docstring = False
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"symdyn {release}"
html_show_copyright = False


def public_members(name):
    return [each.rpartition(".")[2] for each in PUBLIC if each.rpartition(".")[0] == name]


def autodoc_lines(name):
    """Write the autodoc directives for one name, with its public members and no others."""
    value = pkgutil.resolve_name(name)
    members = public_members(name)
    if inspect.ismodule(value):
        yield from (f".. automodule:: {name}", "")
        for member in members:
            yield from autodoc_lines(f"{name}.{member}")
    elif inspect.isclass(value):
        described = re.findall(
            r"^\.\. attribute:: (\w+)", str(NumpyDocstring(inspect.getdoc(value))), re.M
        )
        kind = "exception" if issubclass(value, Exception) else "class"
        yield f".. auto{kind}:: {name}" + ("" if PUBLIC[name] else "()")
        if rest := [member for member in members if member not in described]:
            yield from (f"   :members: {', '.join(rest)}", "   :undoc-members:")
        yield ""
    elif callable(value):
        yield from (f".. autofunction:: {name}", "")
    else:
        yield from (f".. py:data:: {name}", "   :module:", f"   :value: {value!r}", "")


class Public(SphinxDirective):
    """The reference entries of the names that the block lists."""

    has_content = True

    def run(self):
        self.env.note_dependency(PINNED)
        names = " ".join(self.content).split()
        lines = [line for name in names for line in autodoc_lines(f"symdyn.{name}")]
        # Docstrings are reStructuredText, which MyST reads only inside eval-rst.
        return self.parse_text_to_nodes("\n".join(["```{eval-rst}", *lines, "```"]))


def start_with_the_readme(app, page, source):
    """Put the README on the home page, with its links as seen from docs/."""
    if page == "index":
        app.env.note_dependency(ROOT / "README.md")
        readme = re.sub(r"\]\((?!https?:|#)", "](../", (ROOT / "README.md").read_text("utf-8"))
        source[0] = readme.replace("](../docs/", "](") + "\n" + source[0]
    source[0] = source[0].replace("](../CHANGELOG.md", "](changelog.md")


def leave_aligned_equations_alone(app, doctree):
    """Keep Sphinx from wrapping an align environment in another."""
    for node in doctree.findall(nodes.math_block):
        if node.astext().startswith(r"\begin{align}"):
            node["no-wrap"] = node["nowrap"] = True


def require_every_public_name(app, env):
    for name in sorted(PUBLIC.keys() - env.domains["py"].objects.keys()):
        logging.getLogger(__name__).warning("%s has no entry in the API reference", name)


def setup(app):
    app.add_directive("public", Public)
    app.connect("source-read", start_with_the_readme)
    app.connect("doctree-read", leave_aligned_equations_alone)
    app.connect("env-check-consistency", require_every_public_name)
