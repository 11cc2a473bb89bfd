"""Find the absolute paths and addresses that a study's own files and store hold."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from simstudy.store.columns import read_notes
from simstudy.store.store import Store

_PATH = re.compile(
    r"""(?<![\w.:/<*)}\]~-])(?!/usr/bin/env\b)(?:/[\w.@+-]+){2,}"""  # /home/me, not a shebang
    r"""|(?<!\w)[A-Za-z]:[\\/]+[\w.-]+[\\/][^\s"'<>|]*"""  # C:\Users\me
    r"""|\b(?:tcp|tls|ucx|file)://[^\s"']+"""  # a scheduler
    r"""|\b\w+://[^\s"'/@]+@"""  # an address with a login
)
_LOGIN = re.compile(r"(?<=://)[^\s/@]+@")
_EXAMPLES = 3


def paths_held(store: Store, code: Iterable[Path]) -> Iterator[str]:
    """A line for each kind of place that has some, with a few of them."""
    spans = [span for cell in store.index.values() for own in cell.values() for span in own]
    manifest = json.loads(store.manifest_path.read_bytes()) | {"file": None}
    places = {
        "tracebacks and warnings": {
            text for *_, note in read_notes(spans) for text in note if text
        },
        "settings": {*(settings for _, settings in store.index), *_texts(manifest)},
        "names of data files": {name for span in spans for name, _ in span.origin.inputs},
        "run records": {text for record in store.records for text in _texts(vars(record))},
        "the study's code": {path.read_text("utf-8", errors="replace") for path in code},
    }
    for place, texts in places.items():
        found = sorted({_LOGIN.sub("...@", each) for text in texts for each in _PATH.findall(text)})
        if found:
            more = f", and {len(found) - _EXAMPLES:,} more" if len(found) > _EXAMPLES else ""
            # Those of libraries say the least about the author.
            found.sort(key=lambda path: "-packages" in path)
            yield f"{place}: {', '.join(found[:_EXAMPLES])}{more}"


def _texts(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict):
        yield from _texts([*data, *data.values()])
    elif isinstance(data, list):
        for each in data:
            yield from _texts(each)
