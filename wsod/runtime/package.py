"""Locate the package's sources: in wsod/, or at the top of a checkout that has no symbolic links."""

import sys
from pathlib import Path

_search_path = sys.modules["wsod"].__path__  # wsod/__init__.py extends it in such a checkout

PACKAGE_DIRECTORY = Path(_search_path[0])
SOURCE_DIRECTORY = Path(_search_path[-1])  # holds the Snakefile, workflow/, envs/, stages/ and kernels/
