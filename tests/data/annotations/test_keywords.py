"""Keywords in XMP, IPTC and Windows metadata."""

import struct

import pytest
from PIL import Image

from tests.data.layouts import get_notes, get_tagged_images, make_image, scan_directory, write_files
from wsod.errors import WsodError

NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
}


def make_xmp(*keywords, **nested):
    lists = {"dc:subject": keywords} | {name.replace("_", ":"): words for name, words in nested.items()}
    bags = "".join(
        f"<{name}><rdf:Bag>{''.join(f'<rdf:li>{word}</rdf:li>' for word in words)}</rdf:Bag></{name}>"
        for name, words in lists.items()
    )
    declared = " ".join(f'xmlns:{prefix}="{uri}"' for prefix, uri in NAMESPACES.items())
    return f"<rdf:RDF {declared}><rdf:Description>{bags}</rdf:Description></rdf:RDF>"


def write_embedded_xmp(path, *keywords):
    make_image(path, xmp=make_xmp(*keywords).encode())


def write_stem_sidecar(path, *keywords):
    make_image(path).with_suffix(".xmp").write_text(make_xmp(*keywords), "utf-8")


def write_file_name_sidecar(path, *keywords):
    make_image(path, xmp=make_xmp("outdated").encode()).with_suffix(".jpg.xmp").write_text(
        make_xmp(*keywords), "utf-8"
    )


def write_iptc(path, *keywords):
    records = b"".join(
        b"\x1c\x02\x19" + struct.pack(">H", len(keyword)) + keyword.encode("latin-1") for keyword in keywords
    )
    block = b"Photoshop 3.0\x008BIM\x04\x04\0\0" + struct.pack(">I", len(records)) + records + b"\0"
    content = make_image(path).read_bytes()
    path.write_bytes(content[:2] + b"\xff\xed" + struct.pack(">H", len(block) + 2) + block + content[2:])


def write_windows_tags(path, *keywords):
    exif = Image.Exif()
    exif[0x9C9E] = f"{';'.join(keywords)}\0".encode("utf-16-le")
    make_image(path, exif=exif)


@pytest.mark.parametrize(
    "write_keywords",
    [write_embedded_xmp, write_stem_sidecar, write_file_name_sidecar, write_iptc, write_windows_tags],
)
def test_read_keywords_supports_each_metadata_format(tmp_path, write_keywords):
    write_keywords(tmp_path / "a.jpg", "red fox", "élan")
    write_keywords(tmp_path / "b.jpg", "boar")
    make_image(tmp_path / "c.jpg")
    assert get_tagged_images(tmp_path) == {"a.jpg": ["red fox", "élan"], "b.jpg": ["boar"], "c.jpg": None}


@pytest.mark.parametrize(("field", "separator"), [("lr_hierarchicalSubject", "|"), ("digiKam_TagsList", "/")])
def test_read_keywords_uses_only_object_leaves_of_a_hierarchy(tmp_path, field, separator):
    for tag in ("fox", "deer"):
        nested = {field: [f"Animals{separator}{tag}", f"Places{separator}Wood {tag}", "Animals"]}
        make_image(
            tmp_path / f"{tag}.jpg", xmp=make_xmp("Animals", tag, "Places", f"Wood {tag}", **nested).encode()
        )
    assert get_tagged_images(tmp_path) == {"deer.jpg": ["deer"], "fox.jpg": ["fox"]}
    assert get_tagged_images(tmp_path, "reader.tag_column=places")["fox.jpg"] == ["Wood fox"]


def test_implicit_tags_prefer_keywords_that_span_directories(tmp_path):
    expected = {
        f"{site}/{index}.jpg": ["fox" if index % 2 else "deer"]
        for site in ("north", "creek")
        for index in range(4)
    }
    for name, tags in expected.items():
        write_embedded_xmp(tmp_path / name, *tags, "© Ann")
    assert get_tagged_images(tmp_path) == expected


def test_implicit_tags_are_ambiguous_when_keywords_follow_directories(tmp_path):
    write_embedded_xmp(tmp_path / "cat/a.jpg", "kitten", "sofa")
    write_embedded_xmp(tmp_path / "dog/b.jpg", "puppy")
    with pytest.raises(WsodError, match=r"(?s)'cat', 'dog'.*layout=folders.*'kitten'.*layout=keywords"):
        scan_directory(tmp_path)


def test_implicit_tags_prefer_directories_to_one_image_with_keywords(tmp_path):
    write_files(tmp_path, "cat/a.jpg dog/b.jpg")
    write_embedded_xmp(tmp_path / "cat/c.jpg", "cute")
    assert get_tagged_images(tmp_path)["cat/c.jpg"] == ["cat"] and "'cute'" in get_notes(tmp_path)


def test_partial_table_is_ambiguous_when_other_images_have_keywords(tmp_path):
    write_files(tmp_path, "a.jpg", {"few.csv": "image,tags\na.jpg,fox"})
    write_embedded_xmp(tmp_path / "b.jpg", "fox")
    write_embedded_xmp(tmp_path / "c.jpg", "deer")
    with pytest.raises(WsodError, match=r"(?s)reader.labels=few.csv.*reader.layout=keywords"):
        scan_directory(tmp_path)


def test_keyword_on_every_tagged_image_but_not_every_image_is_a_class(tmp_path):
    write_embedded_xmp(tmp_path / "a.jpg", "deer", "© Ann")
    write_embedded_xmp(tmp_path / "b.jpg", "deer", "fox", "© Ann")
    make_image(tmp_path / "c.jpg")
    assert get_tagged_images(tmp_path) == {"a.jpg": ["deer"], "b.jpg": ["deer", "fox"], "c.jpg": None}


FACE_REGION = (
    '<rdf:Description xmlns:r="http://www.metadataworkinggroup.com/schemas/regions/" '
    'r:Name="Ann" r:Type="Face"/></rdf:RDF>'
)


@pytest.mark.parametrize(
    "packet",
    [
        make_xmp("fox", "People", "Ann", lr_hierarchicalSubject=["People|Ann"]),
        make_xmp("fox", "Ann", digiKam_TagsList=["Private/People/Ann"]),
        make_xmp("fox", "People/Ann"),
        make_xmp("fox", "Ann").replace("</rdf:RDF>", FACE_REGION),
    ],
    ids=["Lightroom", "digiKam", "Windows", "face region"],
)
def test_read_keywords_ignores_person_names(tmp_path, packet):
    make_image(tmp_path / "a.jpg", xmp=packet.encode())
    write_embedded_xmp(tmp_path / "b.jpg", "deer")
    assert get_tagged_images(tmp_path) == {"a.jpg": ["fox"], "b.jpg": ["deer"]}
