"""Check the manual against the code. `mkdocs build --strict` checks the links within docs/."""

import re
import shlex

import pytest
from typer.main import get_group

from docs.generate import DOCS_DIRECTORY, PAGE_RENDERERS
from wsod.cli import app

REPOSITORY_ROOT = DOCS_DIRECTORY.parent


@pytest.mark.parametrize("page_path", PAGE_RENDERERS)
def test_generated_page_is_current(page_path):
    expected_text = PAGE_RENDERERS[page_path]()
    assert (DOCS_DIRECTORY / page_path).read_text("utf-8") == expected_text, "Run `make docs`."


@pytest.mark.parametrize("page_name", ["README.md", "CHANGELOG.md", "CONTRIBUTING.md"])
def test_top_level_page_links_resolve(page_name):
    text = (REPOSITORY_ROOT / page_name).read_text("utf-8")
    links = re.findall(r"\]\(([^):#]+)(?:#([^)]+))?\)", text)
    assert links
    for path, anchor in links:
        target = REPOSITORY_ROOT / path
        assert target.is_file()
        if anchor:
            headings = re.findall(r"^#+ (.+)$", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_example_commands_use_existing_options():
    commands = get_group(app).commands
    pages = [REPOSITORY_ROOT / "README.md", *DOCS_DIRECTORY.rglob("*.md")]
    text = "\n".join(page.read_text("utf-8") for page in pages).replace("\\\n", "")
    scripts = "\n".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    examples = re.findall(r"^wsod (.+)$", scripts, re.MULTILINE)
    assert examples
    for example in examples:
        command_name, *arguments = shlex.split(example, comments=True)
        known_flags = {flag for parameter in commands[command_name].params for flag in parameter.opts}
        used_flags = {argument for argument in arguments if argument.startswith("-")}
        assert used_flags <= known_flags, example
