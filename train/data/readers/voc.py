"""Pascal VOC, as LabelImg writes it: one XML file for each picture."""

from pathlib import Path
from xml.etree import ElementTree

from edge.errors import UserError
from edge.files import read_text
from train.data.readers.labels import MAX_LABEL_MEGABYTES, Reading, number

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read_voc(reading: Reading, path: Path) -> None:
    try:
        root = ElementTree.fromstring(read_text(path, MAX_LABEL_MEGABYTES).lstrip())
    except ElementTree.ParseError as error:
        raise UserError(f"{path}: not valid XML ({error}); save it again from the labelling tool") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        return
    picture = reading.pictures.find(path, path.stem, root.findtext("filename"))
    labels = reading.labels_in_pixels(
        path, picture, root.findtext("size/width"), root.findtext("size/height")
    )
    first_pixel = (
        1 if "VOC20" in root.findtext("source/database", "") else 0
    )  # the original sets count from 1
    for index, entry in enumerate(root.findall("object"), 1):
        place = f"{path}: object {index}"
        try:
            x1, y1, x2, y2 = (number(entry.findtext(f"bndbox/{corner}", "")) for corner in _CORNERS)
        except ValueError as error:
            labels.reject(place, f"{error}; its bndbox needs {', '.join(_CORNERS)}")
        else:
            labels.add(place, entry.findtext("name", ""), (x1 - first_pixel, y1 - first_pixel, x2, y2))
    labels.finish(reading.split_of(path))
