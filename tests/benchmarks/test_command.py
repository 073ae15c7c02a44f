"""`python -m benchmarks`: what it runs, stores and renders."""

import sys

import pytest
import yaml

import benchmarks.__main__ as command
from benchmarks import page
from benchmarks.run_time import NETWORKS, count_samples
from benchmarks.sections import SECTIONS, Section
from wsod.data.dataset.demo import write_demo

SCRIPT = '''"""Count things.

    python -m benchmarks.count DIRECTORY

The method.
"""
import pathlib, sys
with open("calls.txt", "a") as log:
    print(*sys.argv[1:], file=log)
print("Größe of", sys.argv[1], end="\\n---\\n")
sys.exit("fail" in sys.argv)
'''


@pytest.fixture
def outputs(tmp_path, monkeypatch):
    """Redirect the stored results and the page to a temporary directory, and return the page's path."""
    (tmp_path / "stored").mkdir()
    monkeypatch.setattr(page, "RESULTS_DIRECTORY", tmp_path / "stored")
    monkeypatch.setattr(page, "PAGE_PATH", tmp_path / "page.md")
    return page.PAGE_PATH


@pytest.fixture
def repository(tmp_path, monkeypatch, outputs):
    """A working directory with one script, which two sections with different sources use."""
    (tmp_path / "benchmarks").mkdir()
    (tmp_path / "benchmarks/__init__.py").touch()
    (tmp_path / "benchmarks/count.py").write_text(SCRIPT, "utf-8")
    for name in ("first", "second"):
        (tmp_path / f"{name}.py").write_text("value = 1")
    sections = [
        Section("first", "First", "count", ("OUT/first",), ("first.py",)),
        Section("second", "Second", "count", ("VOC",), ("second.py",)),
    ]
    monkeypatch.setattr(command, "SECTIONS", sections)
    monkeypatch.setattr(page, "REPOSITORY_ROOT", tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run_command(*arguments):
    page._read_code.cache_clear()
    command.main(list(map(str, arguments)))
    return page.PAGE_PATH.read_text("utf-8")


def count_calls(repository):
    return len((repository / "calls.txt").read_text().splitlines())


def test_command_renders_the_method_command_and_output_without_local_paths(repository):
    text = run_command("--hardware", "an abacus")
    expected = (
        "Count things.\n\nThe method.\n\n```sh\npython -m benchmarks.count OUT/first\n```\n\nGröße of OUT"
    )
    assert f"on an abacus.\n\n{expected}" in text
    assert "## Second\n\nNot measured: `python -m benchmarks --only second`.\n" in text
    assert str(repository) not in text


def test_command_reruns_only_sections_whose_code_has_changed(repository):
    run_command("--voc", "voc")
    (repository / "first.py").write_text("value = 1  # a comment")
    assert "current code" not in run_command("--voc", "voc")
    assert count_calls(repository) == 2
    (repository / "second.py").write_text("value = 2")
    text = run_command("--page-only")
    assert text.count("Not run on the current code") == 1
    assert "## Second\n\n**Not run on the current code.**" in text
    assert "current code" not in run_command("--voc", "voc")
    assert count_calls(repository) == 3


def test_failed_section_keeps_its_stored_result(repository):
    expected = run_command()
    with pytest.raises(SystemExit, match="Not measured: first"):
        run_command("--only", "first", "--", "fail")
    assert page.PAGE_PATH.read_text("utf-8") == expected


def test_selected_section_without_its_input_fails_and_names_the_option(repository, capsys):
    with pytest.raises(SystemExit, match="second"):
        run_command("--only", "second")
    assert "it needs --voc" in capsys.readouterr().err


def test_from_output_stores_a_file_without_running_the_script(repository):
    (repository / "output.md").write_text("| 1 |")
    assert "| 1 |" in run_command("--only", "second", "--from-output", "output.md")
    assert not (repository / "calls.txt").exists()


@pytest.mark.parametrize("section", SECTIONS, ids=lambda section: section.name)
def test_section_has_a_documented_script_and_existing_sources(section):
    assert page.read_method(section)
    assert all((page.REPOSITORY_ROOT / source).exists() for source in section.sources)


def test_count_samples_attributes_a_stack_to_its_first_matching_category():
    counts = count_samples(
        [
            'process 1:"python -m snakemake/x";_call_impl (torch/nn/modules/module.py:2) 7',
            "_call_impl (torch/nn/modules/module.py:2);_find_and_load (<frozen importlib._bootstrap>:1) 2",
            'process 1:"python -m snakemake/x";nms (kernels/suppression.py:3) 1',
        ]
    )
    assert counts == {NETWORKS: 7, "Imports and compilation": 2, "Everything else": 1}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="py-spy needs extra permissions on other systems")
def test_full_benchmarks_run_on_tiny_data(outputs, tmp_path, tiny_weights):
    data = tmp_path / "domains" / "shapes"
    write_demo(data, seed=0, train_images=6, test_images=3)
    nodes = {
        "backbone": {"name": "test_resnet", "weights": str(tiny_weights)},
        "features": {"scales": [96], "flip": False},
        "p0": {"size": 96},
        "edges": {"size": 96, "blocks": [1, 2]},
    }
    head = {"width": 8, "sample": 20, "train": {"steps": 2}}
    preset = tmp_path / "tiny.yaml"
    preset.write_text(
        yaml.safe_dump({"extends": "wsrpn-cpu", "nodes": nodes, "every": {"region_head": head}})
    )
    inputs = ["--voc", data, "--domains", data.parent, "--out", tmp_path / "out"]
    run_command(*inputs, "--only", "domains", "--", "--preset", preset)
    run_command(*inputs, "--only", "voc", "--", "--presets", preset)
    text = run_command(*inputs, "--only", "run-time", "--", "--preset", preset)
    for expected in ("| shapes |", "| `tiny` | test_resnet |", "The run on 9 images took", "| Imports and"):
        assert expected in text
