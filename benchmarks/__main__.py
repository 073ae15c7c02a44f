"""Run the benchmarks that have no result for the current code, and write docs/benchmarks.md.

A result is stored as soon as its section ends, and runs resume from their cache in OUT.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tomllib
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path

from benchmarks import page
from benchmarks.sections import SECTIONS, Section
from benchmarks.timing import get_processor_name

# The paths that each placeholder of `benchmarks.sections` stands for.
Placeholders = Mapping[str, Sequence[Path]]
PLACEHOLDER_OPTIONS = {
    "VOC": "--voc",
    "DOMAINS": "--domains",
    "OUT": "--out",
    "RUNS": "--runs",
    "RUN": "--runs",
}


class MissingInputError(Exception):
    """A section needs a directory or a device that it was not given."""


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    names = [section.name for section in SECTIONS]
    parser.add_argument(
        "--only", nargs="+", choices=names, metavar="SECTION", help="run these, even if current"
    )
    parser.add_argument("--list", action="store_true", help="print each section's name and status")
    parser.add_argument("--page-only", action="store_true", help="write the page from the stored results")
    parser.add_argument("--voc", type=Path, help="the directory VOC2007")
    parser.add_argument("--domains", type=Path, help="a directory of datasets with ground-truth boxes")
    parser.add_argument("--out", type=Path, default=Path("results", "benchmarks"), help="keeps the runs")
    parser.add_argument("--runs", type=Path, nargs="+", help="finished runs, in place of the quick suite's")
    parser.add_argument(
        "--from-output", type=Path, help="store this output of the script instead of running it"
    )
    parser.add_argument("--hardware", help="describes the machine; by default, this one's processor")
    parser.add_argument(
        "extra", nargs="*", metavar="ARGUMENT", help="after `--`, more arguments for the script"
    )
    arguments = parser.parse_args(argv)
    if (arguments.from_output or arguments.extra) and len(arguments.only or ()) != 1:
        parser.error("--from-output and a script's arguments need --only with one section.")
    return arguments


def resolve_placeholders(arguments: argparse.Namespace) -> Placeholders:
    """Return the absolute paths that the command-line `arguments` give each placeholder, if any."""
    runs = arguments.runs or sorted(arguments.out.glob("quick/*/fast"))
    paths = {"RUNS": runs, "RUN": runs[-1:]}
    paths |= {"VOC": [arguments.voc], "DOMAINS": [arguments.domains], "OUT": [arguments.out]}
    return {name: [path.absolute() for path in values if path] for name, values in paths.items()}


def expand_placeholders(words: Sequence[str], placeholders: Placeholders) -> list[str]:
    """Replace each of `words` that starts with one of `placeholders` by its paths."""
    expanded = []
    for word in words:
        name, _, subpath = word.partition("/")
        if name not in placeholders:
            expanded.append(word)
        elif placeholders[name]:
            expanded += [str(path / subpath) for path in placeholders[name]]
        else:
            raise MissingInputError(f"it needs {PLACEHOLDER_OPTIONS[name]}")
    return expanded


def hide_paths(text: str, placeholders: Placeholders) -> str:
    """Replace the paths of `placeholders` in `text` by their names, which mean the same on any machine."""
    for name in ("RUN", "VOC", "DOMAINS", "OUT"):
        for path in placeholders[name]:
            text = text.replace(str(path), name)
    return text


def run_script(section: Section, words: Sequence[str], placeholders: Placeholders) -> str:
    """Run the script of `section` on the arguments `words` with `placeholders`, and return its output."""
    if section.needs_gpu:
        from wsod.kernels import cuda_problem

        if problem := cuda_problem():
            raise MissingInputError(problem)
    command = [
        sys.executable,
        "-m",
        f"benchmarks.{section.module}",
        *expand_placeholders(words, placeholders),
    ]
    environment = os.environ | {"PYTHONUTF8": "1"}
    return subprocess.check_output(command, env=environment, encoding="utf-8")


def measure_section(section: Section, arguments: argparse.Namespace) -> page.Result:
    """Run every variant of `section` as the command-line `arguments` say."""
    code_digest = page.compute_section_digest(section)  # before any edit during the measurement
    placeholders = resolve_placeholders(arguments)
    variants = [[*shlex.split(variant), *arguments.extra] for variant in section.variants]
    if arguments.from_output:
        output = arguments.from_output.read_text("utf-8")
    else:
        output = "".join(run_script(section, words, placeholders) for words in variants)
    commands = [shlex.join(["python", "-m", f"benchmarks.{section.module}", *words]) for words in variants]
    hardware = arguments.hardware or f"{os.cpu_count()} cores ({get_processor_name()})"
    body = hide_paths(page.format_body(section, commands, output), placeholders)
    return page.Result(body, code_digest, read_version(), date.today().isoformat(), hardware)


def read_version() -> str:
    """Return the checkout's version, which an editable install's metadata may lag behind."""
    project_path = Path(__file__).parents[1] / "pyproject.toml"
    return tomllib.loads(project_path.read_text("utf-8"))["project"]["version"]


def write_page() -> None:
    page.PAGE_PATH.write_text(page.render_page(SECTIONS, page.RESULTS_DIRECTORY), "utf-8")


def main(argv: Sequence[str] | None = None) -> None:
    arguments = parse_arguments(argv)
    statuses = {section.name: page.get_status(section, page.RESULTS_DIRECTORY) for section in SECTIONS}
    if arguments.list:
        print("\n".join(f"{name:16}{status}" for name, status in statuses.items()))
        return
    write_page()
    if arguments.page_only:
        return
    selected_names = arguments.only or [name for name, status in statuses.items() if status != "current"]
    failed_names = []
    for section in (section for section in SECTIONS if section.name in selected_names):
        print(f"{section.name}: started", file=sys.stderr)
        try:
            page.write_result(section, measure_section(section, arguments), page.RESULTS_DIRECTORY)
        except MissingInputError as error:
            print(f"{section.name}: skipped, since {error}", file=sys.stderr)
            if arguments.only:
                failed_names.append(section.name)
        except subprocess.CalledProcessError as error:
            print(f"{error.output}{section.name}: failed with status {error.returncode}", file=sys.stderr)
            failed_names.append(section.name)
        write_page()
    if failed_names:
        sys.exit(f"Not measured: {', '.join(failed_names)}.")


if __name__ == "__main__":
    main()
