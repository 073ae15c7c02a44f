"""Write tasks for Label Studio and CVAT, with predictions marked apart from the user's annotations."""

import json
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement

from wsod.data.annotations.labeled_images import LabeledImage
from wsod.data.annotations.readers.cvat import PREDICTION_ATTRIBUTE, REVIEWED_TAG, compute_checksum
from wsod.export.xml import make_element, write_xml

CVAT_CORNERS = ("xtl", "ytl", "xbr", "ybr")
CVAT_SOURCES = {"user": "manual", "model": "auto"}


def write_label_studio(images: Iterable[LabeledImage], classes: list[str], output_directory: Path) -> None:
    """Write `images` as Label Studio tasks, and a labeling config for `classes`, to `output_directory`."""
    tasks = []
    for image in images:
        image.copy_to(output_directory / "images")
        data = {"image": f"/data/local-files/?d=images/{quote(image.file_name)}", "image_id": image.image_id}
        regions = [_make_region(image, index) for index in range(len(image.boxes))]
        if image.source == "user":
            tasks.append({"data": data, "annotations": [{"result": regions}]})
        else:
            tasks.append({"data": data, "predictions": [{"model_version": "wsod", "result": regions}]})
    (output_directory / "tasks.json").write_text(json.dumps(tasks), "utf-8")
    view = Element("View")
    SubElement(view, "Image", name="image", value="$image")
    labels = SubElement(view, "RectangleLabels", name="label", toName="image")
    labels.extend(Element("Label", value=name) for name in classes)
    write_xml(view, output_directory / "labelling_config.xml")


def _make_region(image: LabeledImage, index: int) -> dict[str, object]:
    label, (x1, y1, x2, y2), score = image.boxes[index]
    x_scale = 100 / image.width  # Label Studio uses percentages
    y_scale = 100 / image.height
    box = {"x": x1 * x_scale, "y": y1 * y_scale, "width": (x2 - x1) * x_scale, "height": (y2 - y1) * y_scale}
    return {
        "id": f"box{index}",
        "type": "rectanglelabels",
        "from_name": "label",
        "to_name": "image",
        "original_width": image.width,
        "original_height": image.height,
        "image_rotation": 0,
        **({"score": score} if image.source == "model" else {}),
        "value": {**box, "rotation": 0, "rectanglelabels": [label]},
    }


def write_cvat(images: Iterable[LabeledImage], classes: list[str], output_directory: Path) -> None:
    """Write `images` as "CVAT for images 1.1", and `classes` as raw labels, to `output_directory`.

    CVAT's importer overwrites each shape's `source`, and keeps tags and attributes. So predictions carry an
    attribute, and annotated images a tag.
    """
    attribute = {"name": PREDICTION_ATTRIBUTE, "mutable": False, "input_type": "text", "default_value": ""}
    root = make_element("annotations", version="1.1")
    labels = SubElement(SubElement(SubElement(root, "meta"), "task"), "labels")
    for name in classes:
        label = make_element("label", name=name, type="rectangle")
        labels.append(label)
        SubElement(label, "attributes").append(make_element("attribute", **attribute, values=""))
    labels.append(make_element("label", name=REVIEWED_TAG, type="tag", attributes=""))
    for index, image in enumerate(images):
        image.copy_to(output_directory / "images")
        size = {"width": str(image.width), "height": str(image.height)}
        element = SubElement(root, "image", {"id": str(index), "name": image.file_name, **size})
        _add_cvat_shapes(element, image)
    write_xml(root, output_directory / "annotations.xml")
    attributes = [attribute | {"values": [""]}]
    raw_labels = [{"name": name, "type": "rectangle", "attributes": attributes} for name in classes]
    raw_labels.append({"name": REVIEWED_TAG, "type": "tag", "attributes": []})
    (output_directory / "cvat_labels.json").write_text(json.dumps(raw_labels, indent=1), "utf-8")


def _add_cvat_shapes(parent: Element, image: LabeledImage) -> None:
    source = CVAT_SOURCES[image.source]
    checksum = compute_checksum((box.label, box.corners) for box in image.boxes)
    for box in image.boxes:
        corners = {name: f"{value:.2f}" for name, value in zip(CVAT_CORNERS, box.corners, strict=True)}
        shape = SubElement(parent, "box", corners, label=box.label, source=source, occluded="0", z_order="0")
        if image.source == "model":
            SubElement(shape, "attribute", name=PREDICTION_ATTRIBUTE).text = checksum
    if image.source == "user":
        SubElement(parent, "tag", label=REVIEWED_TAG, source=source)
