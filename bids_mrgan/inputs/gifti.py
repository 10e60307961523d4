"""Reading a GIFTI run a frame at a time, which nibabel cannot do."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pybase64
from isal import isal_zlib
from nibabel.nifti1 import data_type_codes
from numpy.typing import NDArray

from ..errors import DataError
from ..files.reading import reading


def count_frames(path: Path) -> int:
    with reading(path), path.open("rb") as stream:
        _, root = next(ElementTree.iterparse(stream, events=["start"]))
        return int(root.attrib["NumberOfDataArrays"])


def read_frames(path: Path, vertices: int) -> Iterator[NDArray[Any]]:
    """Yield each data array as (1, vertices)."""
    parser: Any = ElementTree.XMLPullParser()
    frames = 0
    with reading(path), path.open("rb") as stream:
        while chunk := stream.read(1 << 18):
            parser.feed(chunk)
            for _, element in parser.read_events():
                if element.tag == "DataArray":
                    yield _decode(element, path, vertices)[np.newaxis]
                    element.clear()
                    frames += 1
        parser.close()
    if not frames:
        raise DataError(f"{path} holds no frame. Copy or make it again.")


def _decode(array: ElementTree.Element, path: Path, vertices: int) -> NDArray[Any]:
    encoding, text = array.attrib["Encoding"], array.findtext("Data", "")
    if (int(array.attrib["Dim0"]), array.get("Dim1", "1")) != (vertices, "1") or encoding == "ExternalFileBinary":
        raise DataError(
            f"{path} must hold, within the file, one array of {vertices:,} vertices for each frame, as its space "
            f"says. Its arrays are {array.get('Dim0')} by {array.get('Dim1', 1)}, in {encoding}."
        )
    native: Any = data_type_codes.dtype[array.attrib["DataType"]]
    dtype = native.newbyteorder(">" if array.get("Endian") == "BigEndian" else "<")
    if encoding == "ASCII":
        return np.array(text.split(), dtype=dtype).reshape(vertices)
    content = pybase64.b64decode(text)
    if encoding == "GZipBase64Binary":
        inflater = isal_zlib.decompressobj()
        content = inflater.decompress(content, vertices * dtype.itemsize + 1)
        if not inflater.eof:
            raise ValueError("a frame has the wrong length")
    return np.frombuffer(content, dtype).reshape(vertices)
