"""Build and write XML documents."""

from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent


def make_element(tag: str, /, **children: object) -> Element:
    """Return an element `tag` with one text-only child for each keyword in `children`."""
    element = Element(tag)
    for name, text in children.items():
        SubElement(element, name).text = str(text)
    return element


def write_xml(root: Element, path: Path) -> None:
    """Write `root` to `path` as indented UTF-8."""
    indent(root)
    ElementTree(root).write(path, "utf-8")
