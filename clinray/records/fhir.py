"""The adapter for a FHIR bulk export: each DocumentReference becomes a row of a table of notes."""

import base64
import re
from collections.abc import Callable, Iterator
from email.message import Message
from functools import partial
from typing import Any

import pyarrow as pa

from clinray.records.columns import Wanted
from clinray.records.delimited import Row
from clinray.records.sources import Files
from clinray.records.tables import JSON_LINES, batched, format_of, json_objects, lines_of, opened
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, locate, side_by_side
from clinray.runtime.stages import fan_out

DOCUMENT = "DocumentReference"
# A pattern, since an export's manifest is not one object a line.
RESOURCE = re.compile(r'"resourceType"\s*:\s*"(\w+)"')
COLUMNS = ("note_id", "text", "patient_id", "admission_id", "time", "note_type")
# The column that says why a document is passed on without its text, and its values.
WITHHELD = "withheld_as"
IN_ERROR = "entered in error"
REPLACED = "replaced by another document"
UNREADABLE = "no readable attachment of plain text or HTML"
BLOCKS = "address|article|br|dd|div|dt|h[1-6]|li|p|pre|section|td|th|tr"


def documents_among(files: Files) -> Files:
    """If these are a bulk export, those that may hold documents: all but the ones that are named
    after another type of resource, and start with one."""
    candidates = [path for path in files if format_of(path) in JSON_LINES]
    firsts = dict(zip(candidates, side_by_side(_first_line, candidates), strict=True))
    kinds = {path: found for path, line in firsts.items() if (found := RESOURCE.findall(line))}
    for path in files if kinds else ():
        if path not in firsts or (path not in kinds and '"note_id"' in firsts[path]):
            raise UserError(f"{path} lies among a FHIR export. Give each a folder of its own.")
    chosen = [p for p, found in kinds.items() if DOCUMENT in found or found[0] not in p.name]
    return {path: files[path] for path in chosen or kinds}


def reader(
    source: Location, blocks: list[pa.Table], on_ray: bool
) -> Callable[[Location, Wanted], Iterator[pa.Table]]:
    """A first pass finds which documents others replace. The status `superseded` does not tell:
    some servers give it to every note but a patient's last."""
    surveys = pa.concat_tables(fan_out(_survey, blocks, on_ray=on_ray)).to_pydict()
    if not any(surveys["has_documents"]):
        raise UserError(f"{source} is FHIR, but has no {DOCUMENT}. Add that type to the export.")
    return partial(_read, frozenset().union(*surveys["replaced"]))


def _first_line(path: Location) -> str:
    with opened(path) as file:
        return next(filter(str.strip, lines_of(file, str(path))), "")


def _documents(path: Location) -> Iterator[tuple[int, dict[str, Any]]]:
    with opened(path) as file:
        for number, resource in json_objects(lines_of(file, str(path)), str(path)):
            if resource.get("resourceType") == DOCUMENT:
                yield number, resource


def _survey(block: pa.Table) -> pa.Table:
    replaced, has_documents = [], False
    for file in block["file"].to_pylist():
        for _, document in _documents(locate(file)):
            has_documents = True
            for relation in [] if _in_error(document) else _all(document, "relatesTo"):
                code = _text(relation, "code", "code.coding.code")
                target = _id_in(relation, "target.reference")
                if code == "replaces" and target not in (None, _text(document, "id")):
                    replaced.append(target)
    listed = pa.array([replaced], pa.list_(pa.string()))
    return pa.table({"replaced": listed, "has_documents": [has_documents]})


def _read(replaced: frozenset[str], path: Location, wanted: Wanted) -> Iterator[pa.Table]:
    if missing := [name for name in wanted.required if name not in COLUMNS]:
        raise UserError(
            f"{path} is FHIR, which has no column '{wanted.spelling(missing[0])}'. Give labels in "
            "a table of their own, under label.file."
        )
    return batched((_row(*numbered, replaced) for numbered in _documents(path)), wanted)


def _row(number: int, document: dict[str, Any], replaced: frozenset[str]) -> Row:
    note_id, text = _text(document, "id"), None
    withheld = IN_ERROR if _in_error(document) else REPLACED if note_id in replaced else None
    if not withheld and (text := _attached_text(document)) is None:
        withheld = UNREADABLE
    return number, {
        "note_id": note_id,
        "text": text,
        "patient_id": _id_in(document, "subject.reference"),
        # The second is where FHIR R5 has it.
        "admission_id": _id_in(document, "context.encounter.reference", "context.reference"),
        "time": _text(document, "date", "content.attachment.creation", "context.period.start"),
        "note_type": _text(document, "type.text", "type.coding.display", "type.coding.code"),
        WITHHELD: withheld,
    }


def _in_error(document: dict[str, Any]) -> bool:
    return "entered-in-error" in (document.get("status"), document.get("docStatus"))


def _attached_text(document: dict[str, Any]) -> str | None:
    """A document's attachments are forms of one text. One behind a URL is never fetched."""
    forms = {}
    for attachment in reversed(_all(document, "content.attachment")):
        header = Message()
        header["Content-Type"] = _text(attachment, "contentType") or "text/plain"
        if (data := _text(attachment, "data")) is not None:
            forms[header.get_content_type()] = data, header.get_content_charset() or "utf-8"
    for kind in ("text/plain", "text/html", "application/xhtml+xml"):
        try:
            data, charset = forms[kind]
            text = base64.b64decode("".join(data.split()), validate=True).decode(charset)
            text.encode()
        except (LookupError, ValueError):
            continue
        return text.removeprefix("\ufeff") if kind == "text/plain" else _without_markup(text)
    return None


def _without_markup(page: str) -> str:
    from lxml import etree

    root = etree.HTML(page.encode(), etree.HTMLParser(encoding="utf-8", huge_tree=True))
    if root is None:
        return ""
    etree.strip_elements(root, "head", "script", "style", etree.Comment, with_tail=False)
    for element in root.iter():
        if re.fullmatch(BLOCKS, str(element.tag)):
            element.text = f"\n{element.text or ''}"
            element.tail = f"\n{element.tail or ''}"
    return re.sub(r"\n\s+", "\n", "".join(root.itertext()))


def _all(resource: Any, path: str) -> list[Any]:
    """The values at a dotted path, through any lists on the way."""
    found = [resource]
    for name in path.split("."):
        steps = (item.get(name) for item in found if isinstance(item, dict))
        found = [x for step in steps for x in (step if isinstance(step, list) else [step])]
    return found


def _text(resource: Any, *paths: str) -> str | None:
    texts = (value for path in paths for value in _all(resource, path) if isinstance(value, str))
    return next((text.encode(errors="replace").decode() for text in texts), None)


def _id_in(resource: Any, *paths: str) -> str | None:
    """`123` from `Patient/123`, with or without its server or version, or from `urn:uuid:123`."""
    reference = _text(resource, *paths)
    if reference is None or reference.startswith("#"):  # that means nothing outside its document
        return None
    if "?" in reference:  # a search stands for itself
        return reference
    return reference.partition("/_history")[0].removeprefix("urn:uuid:").rpartition("/")[2]
