"""Camtrap DP and Wildlife Insights."""

import pytest

from tests.data.layouts import get_notes, get_tagged_images, get_tags, scan_directory, write_files
from wsod.errors import WsodError

MEDIA_HEADER = "mediaID,deploymentID,eventID,filePath,fileName,filePublic"
OBSERVATION_HEADER = (
    "observationID,mediaID,eventID,observationType,scientificName,count,"
    "classificationMethod,classifiedBy,classificationProbability,sex"
)


def write_package(directory, images, media, observations):
    rows = [f"{index},{row}" for index, row in enumerate(observations)]
    files = {
        "media.csv": "\n".join([MEDIA_HEADER, *media]),
        "observations.csv": "\n".join([OBSERVATION_HEADER, *rows]),
    }
    return write_files(directory, images, files)


@pytest.mark.parametrize(
    ("observations", "expected"),
    [
        (["m1,,animal,deer,1,machine,model,0.9", ",e1,animal,fox,2,human"], {"fox": None}),
        (["m1,,unclassified", ",e1,animal,fox,2,human"], {"fox": None}),
        (["m1,,blank,,,human", ",e1,animal,fox,2,human"], {}),
        (["m1,,animal,deer,1,machine,model,0.11"], None),
        (["m1,,animal,deer,1,machine,model,0.9", "m1,,unknown,,,human"], None),
        ([f"m1,,animal,fox,1,human,{name}" for name in "ABC"], {"fox": 1}),
        (["m1,,animal,fox,1,human"] * 3, {"fox": 1}),
        (["m1,,animal,fox,1,human,A,,male", "m1,,animal,fox,2,human,A,,female"], {"fox": 3}),
        (["m1,,animal,fox,1,human,A", "m1,,animal,fox,1,human,B", "m1,,animal,dog,1,human,C"], {"fox": 1}),
    ],
)
def test_camtrap_dp_resolves_several_observations(tmp_path, observations, expected):
    media = ["m1,d,e1,media/a.jpg,a.jpg,true", "m2,d,e2,media/b.jpg,b.jpg,true"]
    write_package(tmp_path, "media/a.jpg media/b.jpg", media, [*observations, "m2,,animal,boar,1,human"])
    annotation = scan_directory(tmp_path).annotations[0]
    assert (None if annotation.split == "untagged" else annotation.tags) == expected


SAME_NAME_MEDIA = [f"m{index},site{index},,https://example.org/{index},a.jpg,true" for index in (1, 2)]
OBSERVATIONS = ["m1,,animal,fox,1", "m2,,animal,deer,1", "m3,,animal,boar,1"]


@pytest.mark.parametrize(
    "expected",
    [
        {"site1/a.jpg": ["fox"], "site2/a.jpg": ["deer"]},
        {"media/m1.jpg": ["fox"], "media/m2.jpg": ["deer"]},
        {"site2/a.jpg": ["deer"]},
    ],
)
def test_camtrap_dp_separates_equal_file_names(tmp_path, expected):
    assert (
        get_tagged_images(write_package(tmp_path, " ".join(expected), SAME_NAME_MEDIA, OBSERVATIONS))
        == expected
    )


def test_camtrap_dp_does_not_merge_media_onto_one_file(tmp_path):
    media = [*SAME_NAME_MEDIA, "m3,site1,,media/b.jpg,b.jpg,true"]
    write_package(tmp_path, "media/a.jpg media/b.jpg", media, OBSERVATIONS)
    assert get_tagged_images(tmp_path) == {"media/a.jpg": None, "media/b.jpg": ["boar"]}
    assert "same file, so it is untagged: media/a.jpg" in get_notes(tmp_path)


def test_camtrap_dp_refuses_repeated_media_id(tmp_path):
    write_package(tmp_path, "a.jpg b.jpg", ["m1,d,,a.jpg", "m1,d,,b.jpg"], OBSERVATIONS)
    with pytest.raises(WsodError, match="row 3: its mediaID m1 is not unique"):
        scan_directory(tmp_path)


def test_camtrap_dp_marks_private_files_and_allows_their_absence(tmp_path):
    media = ["m1,d,,a.jpg,,TRUE", "m2,d,,b.jpg,,FALSE", "m3,d,,withheld.jpg,,false"]
    annotations = scan_directory(write_package(tmp_path, "a.jpg b.jpg", media, OBSERVATIONS)).annotations
    assert [annotation.is_private for annotation in annotations] == [False, True]


def test_wildlife_insights_reads_common_names_and_counts(tmp_path):
    rows = [
        "filename,is_blank,class,genus,species,common_name,number_of_objects",
        "a.jpg,0,Mammalia,Vulpes,vulpes,Red Fox,2",
        "b.jpg,1,,,,Blank,1",
        "c.jpg,0,No CV Result,No CV Result,No CV Result,No CV Result,1",
        "d.jpg,0,,,,,1",
    ]
    write_files(tmp_path, "a.jpg b.jpg c.jpg d.jpg", {"images.csv": "\n".join(rows)})
    assert get_tagged_images(tmp_path) == {"a.jpg": ["Red Fox"], "b.jpg": [], "c.jpg": None, "d.jpg": None}
    assert get_tags(tmp_path, "reader.tag_column=species")["a.jpg"] == {"Vulpes vulpes": 2}


def test_wildlife_insights_does_not_merge_records_onto_one_file(tmp_path):
    rows = [
        "deployment_id,image_id,filename,is_blank,genus,species,common_name",
        "site1,id-1,a.jpg,0,Vulpes,vulpes,Red Fox",
        "site2,id-2,a.jpg,0,Sus,scrofa,Wild Boar",
    ]
    files = {"images.csv": "\n".join(rows)}
    with pytest.raises(WsodError, match="id-1 and id-2 both name a.jpg"):
        scan_directory(write_files(tmp_path / "flat", "a.jpg", files))
    nested = write_files(tmp_path / "nested", "site1/a.jpg site2/a.jpg", files)
    assert get_tagged_images(nested) == {"site1/a.jpg": ["Red Fox"], "site2/a.jpg": ["Wild Boar"]}
