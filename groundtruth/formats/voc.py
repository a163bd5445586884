"""Pascal VOC, as LabelImg and CVAT write it: one XML file for each picture."""

from pathlib import Path
from xml.etree.ElementTree import Element

from edge.core.disk.tables import parse_number
from edge.teach.labels.collecting import LabelSource
from edge.teach.labels.pictures import name_with_stem
from groundtruth.reading.shapes import turned_box

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read_voc(source: LabelSource, path: Path, root: Element) -> None:
    stated = root.findtext("filename")
    picture = source.pictures.find(path, name_with_stem(stated, path), path.stem, stated)
    labels = source.labels_in_pixels(path, picture, root.findtext("size/width"), root.findtext("size/height"))
    first_pixel = int("VOC20" in root.findtext("source/database", ""))  # the original sets count from 1
    for index, entry in enumerate(root.findall("object"), 1):
        place = f"{path}: object {index}"
        try:
            x1, y1, x2, y2 = (parse_number(entry.findtext(f"bndbox/{corner}", "")) for corner in _CORNERS)
            degrees = parse_number(entry.findtext("attributes/attribute[name='rotation']/value") or 0)
        except ValueError as error:
            labels.reject(place, f"{error}; its bndbox needs {', '.join(_CORNERS)}")
        else:
            box = x1 - first_pixel, y1 - first_pixel, x2, y2
            labels.add(place, entry.findtext("name", ""), turned_box(box, degrees))
    if root.find("object") is None:
        if root.find(".//bndbox") is not None:
            labels.reject(str(path), "has boxes outside any `object`; export it as Pascal VOC")
        elif root.findtext("segmented", "").strip() == "1":
            labels.reject(str(path), "has its animals only in a mask picture; export them as COCO")
    labels.finish(source.split_of(path))
