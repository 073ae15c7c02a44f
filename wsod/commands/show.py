"""`wsod show`."""

from pathlib import Path
from urllib.parse import quote

from wsod.api.run import Run
from wsod.data.output_files import check_replaceable
from wsod.errors import WsodError
from wsod.report.drawing import save_drawing


def show_image(run_dir: Path, image_id: str, to: Path | None, force: bool = False) -> None:
    """Draw `image_id` of the run in `run_dir` to the file `to`, which `force` allows to be a user's."""
    to = to or run_dir / "show" / f"{quote(image_id, safe='')}.png"
    if to.suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp"):
        raise WsodError(f"{to}: name a file that ends in .png, .jpg or .webp.")
    check_replaceable([to], force)
    save_drawing(Run(run_dir).draw(image_id), to)
    print(to)
