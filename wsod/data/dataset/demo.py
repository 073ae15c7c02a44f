"""The built-in demo set: seeded synthetic scenes with clutter, in the VOC layout."""

import colorsys
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from wsod.geometry import intersection

Color = tuple[int, int, int]
Box = tuple[int, int, int, int]
IMAGE_SETS_DIRECTORY = "ImageSets/Main"
SPRITE_SIZE = 300  # objects are drawn at this size and downscaled, for antialiasing
OUTLINE: dict[str, Any] = {"outline": (25, 25, 30), "width": 5}
SCENE_SIZES = ((400, 300), (400, 270), (300, 400))
OBJECT_COUNT_PROBABILITIES = (0.1, 0.3, 0.35, 0.25)
OBJECT_SIDE_RANGE = (65, 135)


def _draw_ball(draw: ImageDraw.ImageDraw, primary: Color, secondary: Color) -> None:
    for slice_index, fill in enumerate([primary, (245, 245, 245), secondary] * 2):
        draw.pieslice((10, 10, 290, 290), 60 * slice_index, 60 * slice_index + 60, fill, **OUTLINE)
    draw.ellipse((125, 125, 175, 175), "white", **OUTLINE)


def _draw_car(draw: ImageDraw.ImageDraw, primary: Color, secondary: Color) -> None:
    draw.polygon([(55, 135), (90, 60), (200, 60), (245, 135)], primary, **OUTLINE)
    draw.rounded_rectangle((5, 125, 295, 205), 22, primary, **OUTLINE)
    draw.polygon([(82, 125), (103, 77), (140, 77), (140, 125)], (200, 230, 250), **OUTLINE)
    draw.polygon([(153, 125), (153, 77), (190, 77), (218, 125)], (200, 230, 250), **OUTLINE)
    for x in (75, 225):
        draw.ellipse((x - 36, 168, x + 36, 240), (30, 30, 30))
        draw.ellipse((x - 15, 189, x + 15, 219), secondary)


def _draw_fish(draw: ImageDraw.ImageDraw, primary: Color, secondary: Color) -> None:
    draw.polygon([(195, 150), (292, 80), (270, 150), (292, 220)], secondary, **OUTLINE)
    draw.polygon([(85, 95), (150, 50), (175, 105)], secondary, **OUTLINE)
    draw.ellipse((8, 80, 230, 225), primary, **OUTLINE)
    for x in (95, 130, 165):
        draw.arc((x - 40, 100, x + 15, 205), -65, 65, secondary, 8)
    draw.ellipse((40, 120, 76, 156), "white", **OUTLINE)
    draw.ellipse((50, 131, 64, 145), "black")


def _draw_flower(draw: ImageDraw.ImageDraw, primary: Color, secondary: Color) -> None:
    for petal in range(7):
        x, y = (150 + 95 * project(2 * math.pi * petal / 7) for project in (math.cos, math.sin))
        draw.ellipse((x - 48, y - 48, x + 48, y + 48), primary, **OUTLINE)
    draw.ellipse((92, 92, 208, 208), secondary, **OUTLINE)


def _draw_house(draw: ImageDraw.ImageDraw, primary: Color, secondary: Color) -> None:
    draw.rectangle((35, 125, 265, 290), primary, **OUTLINE)
    draw.polygon([(8, 130), (150, 12), (292, 130)], secondary, **OUTLINE)
    draw.rectangle((65, 185, 125, 290), (110, 70, 40), **OUTLINE)
    for x, y in ((160, 165), (197, 165), (160, 202), (197, 202)):
        draw.rectangle((x, y, x + 40, y + 40), (250, 245, 200), **OUTLINE)


DRAW_FUNCTIONS: dict[str, Callable[[ImageDraw.ImageDraw, Color, Color], None]] = {
    "ball": _draw_ball,
    "car": _draw_car,
    "fish": _draw_fish,
    "flower": _draw_flower,
    "house": _draw_house,
}


def write_demo(root: Path, seed: int, train_images: int, test_images: int) -> None:
    """Write `train_images` and `test_images` scenes, generated from `seed`, as a VOC dataset in `root`."""
    for directory in ("JPEGImages", "Annotations", IMAGE_SETS_DIRECTORY):
        (root / directory).mkdir(parents=True)
    for split_index, (split, count) in enumerate({"trainval": train_images, "test": test_images}.items()):
        image_ids = [f"{split}{index:04d}" for index in range(count)]
        (root / IMAGE_SETS_DIRECTORY / f"{split}.txt").write_text("\n".join(image_ids) + "\n", "utf-8")
        for index, image_id in enumerate(image_ids):
            scene, objects = draw_scene(np.random.default_rng([seed, split_index, index]))
            scene.save(root / "JPEGImages" / f"{image_id}.jpg", quality=92)
            (root / "Annotations" / f"{image_id}.xml").write_text(_format_annotation(objects), "utf-8")


def draw_scene(rng: np.random.Generator) -> tuple[Image.Image, list[tuple[str, Box]]]:
    """Return a scene sampled with `rng`, and the label and xyxy pixel box of each of its objects."""
    scene = _draw_background(rng)
    objects: list[tuple[str, Box]] = []
    for _ in range(rng.choice(len(OBJECT_COUNT_PROBABILITIES), p=OBJECT_COUNT_PROBABILITIES)):
        label = str(rng.choice(list(DRAW_FUNCTIONS)))
        sprite = _draw_sprite(label, rng)
        occupied_boxes = np.array([box for _, box in objects]).reshape(-1, 4)
        for _attempt in range(20):
            x, y = (int(rng.integers(max_offset)) for max_offset in np.subtract(scene.size, sprite.size))
            box = (x, y, x + sprite.width, y + sprite.height)
            if not intersection(np.array([box]), occupied_boxes).any():
                scene.paste(sprite, (x, y), sprite)
                objects.append((label, box))
                break
    noisy_pixels = np.asarray(scene) + rng.normal(0, 3, (scene.height, scene.width, 1))
    return Image.fromarray(noisy_pixels.clip(0, 255).astype(np.uint8)), objects


def _sample_color(rng: np.random.Generator, min_saturation: float, max_saturation: float) -> Color:
    hsv = rng.random(), rng.uniform(min_saturation, max_saturation), rng.uniform(0.55, 0.95)
    red, green, blue = (round(255 * channel) for channel in colorsys.hsv_to_rgb(*hsv))
    return red, green, blue


def _draw_sprite(label: str, rng: np.random.Generator) -> Image.Image:
    sprite = Image.new("RGBA", (SPRITE_SIZE, SPRITE_SIZE))
    DRAW_FUNCTIONS[label](ImageDraw.Draw(sprite), _sample_color(rng, 0.5, 1), _sample_color(rng, 0.5, 1))
    if rng.random() < 0.5:
        sprite = sprite.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    sprite = sprite.rotate(rng.uniform(-20, 20), expand=True)
    sprite = sprite.crop(sprite.getbbox())
    side = rng.uniform(*OBJECT_SIDE_RANGE)
    sprite.thumbnail((side, side), Image.Resampling.LANCZOS)
    return sprite


def _draw_background(rng: np.random.Generator) -> Image.Image:
    """Draw a color gradient with distractor triangles, ellipses and lines, sampled with `rng`."""
    size = SCENE_SIZES[rng.integers(len(SCENE_SIZES))]
    color_grid = np.array([[_sample_color(rng, 0.05, 0.35) for _ in range(3)] for _ in range(3)], np.uint8)
    scene = Image.fromarray(color_grid).resize(size, Image.Resampling.BICUBIC)
    draw = ImageDraw.Draw(scene)
    for _ in range(rng.integers(20, 40)):
        corners = rng.uniform(0, size) + rng.normal(0, rng.uniform(8, 35), (3, 2))
        color = _sample_color(rng, 0.1, 0.7)
        match rng.integers(3):
            case 0:
                draw.polygon(corners.ravel().tolist(), color)
            case 1:
                draw.ellipse([*corners.min(0), *corners.max(0)], color)
            case _:
                draw.line(corners.ravel().tolist(), color, int(rng.integers(1, 5)))
    return scene.filter(ImageFilter.GaussianBlur(0.7))


def _format_annotation(objects: list[tuple[str, Box]]) -> str:
    elements = "".join(
        f"  <object><name>{label}</name><bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for label, (x1, y1, x2, y2) in objects
    )
    return f"<annotation>\n{elements}</annotation>\n"
