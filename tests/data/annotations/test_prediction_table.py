"""Tables that wsod writes are read back unchanged."""

import pandas as pd
import pytest

from wsod.data.annotations.dataframes import write_dataframe
from wsod.data.annotations.predictions.table import read_box_table
from wsod.errors import WsodError

NAMES = ["-a.jpg", "=b", "+c", "@d", "'=e", "''-f", "'g", "007", "NA", "h,i"]


@pytest.mark.parametrize("suffix", [".csv", ".json", ".parquet"])
def test_read_box_table_restores_formula_like_names(tmp_path, suffix):
    table = pd.DataFrame(
        {"image_id": NAMES, "label": NAMES, "x1": -1.5, "y1": 0, "x2": 4, "y2": 4, "score": 1}
    )
    write_dataframe(table, tmp_path / f"boxes{suffix}")
    pd.testing.assert_frame_equal(read_box_table(tmp_path / f"boxes{suffix}"), table, check_dtype=False)


def test_write_dataframe_escapes_formulas_and_not_negative_numbers(tmp_path):
    write_dataframe(pd.DataFrame({"label": ["=b"], "x1": [-1]}), tmp_path / "boxes.csv")
    assert (tmp_path / "boxes.csv").read_text() == "label,x1\n'=b,-1\n"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (",cat,1,2,3,4", "row 3: its image is empty"),
        ("a.jpg,,1,2,3,4", "row 3: its label is empty"),
        ("a.jpg,cat,1,2,inf,4", "row 3: x2 is 'inf'"),
        ('a.jpg,cat,1,2,"1,024",4', "row 3: x2 is '1,024'"),
        ("a.jpg,cat,5,2,3,4", "row 3: x2 and y2 must not be less"),
    ],
)
def test_read_box_table_names_the_invalid_row(tmp_path, row, message):
    (tmp_path / "boxes.csv").write_text(f"image,label,x1,y1,x2,y2\na.jpg,cat,1,2,3,4\n{row}\n")
    with pytest.raises(WsodError, match=message):
        read_box_table(tmp_path / "boxes.csv")
