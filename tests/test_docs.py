"""The docs against the product."""

import re
import runpy
from pathlib import Path

import pytest
import typer

from pdtrain.cli.main import app
from pdtrain.recipe.fields import fields_of
from pdtrain.recipe.load import load_recipe
from pdtrain.recipe.schema import Recipe

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_recipe_reference_is_that_of_the_schema():
    script = runpy.run_path(str(ROOT / "docs" / "recipe_reference.py"))
    assert script["PAGE"].read_text() == script["page"](), "run python docs/recipe_reference.py"
    assert "| `batch_size` |" in script["page"]()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file(page):
    targets = re.findall(r"\]\((?!https://)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_to_a_section_leads_to_its_heading(page):
    links = re.findall(r"\]\(([\w./-]*)#([^)]+)\)", page.read_text())
    targets = [(page.parent / file if file else page, anchor) for file, anchor in links]
    assert [(each.name, anchor) for each, anchor in targets if anchor not in anchors_of(each)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_source_file_that_a_page_names_exists(page):
    named = re.findall(r"(?:`|# )(\w+/[\w/]+\.py)\b", page.read_text())
    assert [n for n in named if not ((ROOT / n).exists() or (ROOT / "pdtrain" / n).exists())] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def undocumented(text):
    """A command counts where it is typed or has a row with its usage; an option as a whole word."""
    commands, missing = typer.main.get_command(app).commands, []
    nested = {f"checkpoint {name}": each for name, each in commands["checkpoint"].commands.items()}
    for name, command in (commands | nested).items():
        row = rf"|^\| `{name.partition(' ')[2]} [A-Z\[]" if name in nested else ""
        if not re.search(rf"pdtrain {name}(?![\w-]){row}", text, re.MULTILINE):
            missing.append(name)
        for option in command.params:  # of a pair, only --no-checkpoint does anything
            flags = [flag for flag in option.secondary_opts or option.opts if flag.startswith("--")]
            missing += [
                flag for flag in flags if not re.search(rf"(?<![\w-]){flag}(?![\w-])", text)
            ]
    return missing


def test_every_command_and_option_is_documented():
    assert undocumented("".join(page.read_text() for page in PAGES)) == []


def test_a_word_in_prose_or_a_longer_option_documents_nothing():
    missing = undocumented("A node has a list. pdtrain nodes --jsonl; `pdtrain stop --set`")
    assert {"node", "checkpoint list", "--json"} <= set(missing)
    assert {"stop", "--set"}.isdisjoint(missing)


def test_every_recipe_key_that_the_docs_name_exists():
    unknown = set()
    for page in PAGES:
        for section, key in re.findall(r"`(\w+)\.(\w+)[`. ]", page.read_text()):
            field = fields_of(Recipe).get(section)
            is_file = key in ("json", "jsonl", "toml", "onnx", "py", "tsv", "csv")
            is_key = field and field.section and not field.is_named and not is_file
            if is_key and key not in fields_of(field.section):
                unknown.add(f"{page.name}: {section}.{key}")
    assert unknown == set()


@pytest.mark.parametrize("path", sorted((ROOT / "recipes").glob("*.toml")), ids=lambda p: p.name)
def test_every_shipped_recipe_fits_the_schema(path):
    assert load_recipe(path).job.name == path.stem
