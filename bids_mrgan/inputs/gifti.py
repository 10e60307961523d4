"""The frames of a GIFTI run, one at a time."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO
from xml.etree import ElementTree

import numpy as np
import pybase64
from isal import isal_zlib
from nibabel.nifti1 import data_type_codes
from numpy.typing import NDArray

from ..errors import DataError
from ..files.reading import reading

_CHUNK_BYTES = 1 << 20


def count_gifti_frames(path: Path) -> int:
    """The number of data arrays, from the first tag alone."""
    with reading(path), path.open("rb") as stream:
        _, root = next(ElementTree.iterparse(stream, events=["start"]))
        return int(root.attrib["NumberOfDataArrays"])


def read_gifti_frames(path: Path, vertices: int) -> Iterator[NDArray[Any]]:
    """Yield each data array as (1, vertices). nibabel can only read them all at once."""
    parser: Any = ElementTree.XMLPullParser()
    held: dict[str, bytes] = {}
    frames = 0
    with reading(path), path.open("rb") as stream:
        for markup in _without_data(stream, held):
            parser.feed(markup)
            parser.flush()  # Expat may otherwise keep a short last piece back, and its frame with it
            for _, element in parser.read_events():
                if element.tag == "DataArray":
                    text = element.findtext("Data", "")
                    yield _decode(element, held.pop(text, text.encode()), path, vertices)[np.newaxis]
                    element.clear()
                    frames += 1
        parser.close()
    if not frames:
        raise DataError(f"{path} holds no frame. Copy or make it again.")


def _without_data(stream: BinaryIO, held: dict[str, bytes]) -> Iterator[bytes]:
    """The XML in pieces, with each plain Data element's text moved to `held` and its key left in its place.

    The parser would take as long over that text as inflating it does.
    """
    text, keys = b"", map(str, count())
    while chunk := stream.read(_CHUNK_BYTES):
        text, done = text + chunk, 0
        while (start := text.find(b"<Data>", done)) >= 0 and (end := text.find(b"<", start + 1)) >= 0:
            data = text[start + len(b"<Data>") : end]
            if text.startswith(b"</Data>", end) and b"&" not in data:
                held[key := f"#{next(keys)}"] = data
                yield text[done:start] + f"<Data>{key}".encode()
            else:
                yield text[done:end]
            done = end
        unfinished = len(text) if start < 0 else start
        yield text[done:unfinished]
        text = text[unfinished:]
    yield text


def _decode(array: ElementTree.Element, text: bytes, path: Path, vertices: int) -> NDArray[Any]:
    encoding = array.attrib["Encoding"]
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
