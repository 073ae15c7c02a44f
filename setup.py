"""Build a complete package, also from a checkout without symbolic links.

wsod/ links to the top-level sources. Git with core.symlinks=false, the default on Windows, writes each link
as a text file that holds its target. The metadata is in pyproject.toml.
"""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py
from setuptools.command.sdist import sdist
from setuptools.errors import FileError

ROOT = Path(__file__).parent
# Each link in wsod/, and a file that it must provide.
LINKED_SOURCES = {
    "Snakefile": "Snakefile",
    "config.yaml": "config.yaml",
    "envs": "envs/cpu.yaml",
    "kernels": "kernels/__init__.py",
    "profiles": "profiles/default/config.yaml",
    "stages": "stages/__init__.py",
    "workflow": "workflow/presets/fast.yaml",
}


def complete_package(package_directory: Path) -> None:
    """Copy into `package_directory` the sources whose links are unusable, and fail if one is missing."""
    for name, required_file in LINKED_SOURCES.items():
        target = package_directory / name
        if not has_source(ROOT / "wsod", name) and (ROOT / required_file).is_file():
            if target.is_file():
                target.unlink()  # in an sdist it may be a hard link to the checkout's file
            if (ROOT / name).is_dir():
                ignored = shutil.ignore_patterns("__pycache__")
                shutil.copytree(ROOT / name, target, ignore=ignored, dirs_exist_ok=True)
            else:
                shutil.copyfile(ROOT / name, target)
        if not has_source(package_directory, name):
            raise FileError(f"the package would lack wsod/{required_file}. Build from a complete checkout.")


def has_source(package_directory: Path, name: str) -> bool:
    """Return whether `package_directory` has the source `name`, and not a text file in place of its link."""
    path = package_directory / LINKED_SOURCES[name]
    return path.is_file() and path.read_bytes() != f"../{name}".encode()


class BuildPackage(build_py):
    def run(self) -> None:
        super().run()
        if not self.editable_mode:  # wsod/__init__.py finds the sources of an editable install
            complete_package(Path(self.build_lib, "wsod"))


class BuildSourceDistribution(sdist):
    def make_release_tree(self, base_dir: str, files: list[str]) -> None:
        super().make_release_tree(base_dir, files)
        complete_package(Path(base_dir, "wsod"))


setup(cmdclass={"build_py": BuildPackage, "sdist": BuildSourceDistribution})
