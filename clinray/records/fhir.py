"""The adapter for a FHIR bulk export: each DocumentReference becomes a row of a table of notes."""

import base64
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from email.message import Message
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa

from clinray.records.columns import Wanted
from clinray.records.delimited import Row
from clinray.records.lists import table_of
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
DELETED = "deleted from the server"
UNREADABLE = "no readable attachment of plain text or HTML"
BLOCKS = "address|article|br|dd|div|dt|h[1-6]|li|p|pre|section|td|th|tr"
TIMES = ("date", "content.attachment.creation", "context.period.start")
PARTIAL_DATE = re.compile(r"(\d{4}(-\d\d)?)?")
FACTS = pa.schema(
    [*((n, pa.string()) for n in ("fact", "id", "updated", "file")), ("row", pa.int64())]
)


def documents_among(files: Files) -> Files:
    """If these are a bulk export, those that may tell of documents: all but the ones that are named
    after another type of resource, and start with one."""
    candidates = [path for path in files if format_of(path) in JSON_LINES]
    firsts = dict(zip(candidates, side_by_side(_first_line, candidates), strict=True))
    kinds = {path: found for path, line in firsts.items() if (found := RESOURCE.findall(line))}
    for path in files if kinds else ():
        if path not in firsts or (path not in kinds and '"note_id"' in firsts[path]):
            raise UserError(f"{path} lies among a FHIR export. Give each a folder of its own.")
    chosen = [
        p for p, found in kinds.items() if {DOCUMENT, "Bundle"} & {*found} or found[0] not in p.name
    ]
    return {path: files[path] for path in chosen or kinds}


@dataclass(frozen=True, repr=False)
class Survey:
    """What other lines of the export say of a document."""

    replaced: frozenset[str]
    deleted: frozenset[str]
    outdated: frozenset[tuple[str, int]]  # the file and row of each copy but the latest


def reader(
    source: Location, blocks: list[pa.Table], on_ray: bool
) -> Callable[[Location, Wanted], Iterator[pa.Table]]:
    """A first pass finds which documents others replace. The status `superseded` does not tell:
    some servers give it to every note but a patient's last."""
    surveyed = fan_out(_survey, blocks, on_ray=on_ray)
    facts = pa.concat_tables([FACTS.empty_table(), *surveyed]).to_pandas().dropna(subset="id")
    facts["updated"] = pd.to_datetime(facts["updated"], format="ISO8601", utc=True, errors="coerce")
    copies, deletions = (facts[facts["fact"] == fact] for fact in (DOCUMENT, DELETED))
    if copies.empty and deletions.empty:
        raise UserError(f"{source} is FHIR, but has no {DOCUMENT}. Add that type to the export.")
    # A later export brings a changed document again. Copies with no time are left to be refused.
    dated = copies.dropna(subset="updated").sort_values(["updated", "file", "row"])
    older = dated[dated.duplicated("id", keep="last")]
    last_seen = dated.groupby("id")["updated"].max().reindex(deletions["id"])
    restored = last_seen.set_axis(deletions.index) > deletions["updated"]
    survey = Survey(
        replaced=frozenset(facts["id"][facts["fact"] == REPLACED]),
        deleted=frozenset(deletions["id"][~restored]),
        outdated=frozenset(zip(older["file"], older["row"], strict=True)),
    )
    return partial(_read, survey)


def _first_line(path: Location) -> str:
    with opened(path) as file:
        return next(filter(str.strip, lines_of(file, str(path))), "")


def _resources(path: Location) -> Iterator[tuple[int, dict[str, Any]]]:
    with opened(path) as file:
        yield from json_objects(lines_of(file, str(path)), str(path))


def _survey(block: pa.Table) -> pa.Table:
    facts = [
        (fact, name, _text(resource, "meta.lastUpdated", "timestamp"), file, row)
        for file in block["file"].to_pylist()
        for row, resource in _resources(locate(file))
        for fact, name in _facts_in(resource)
    ]
    return table_of(facts, FACTS)


def _facts_in(resource: dict[str, Any]) -> Iterator[tuple[str, str | None]]:
    """Each with the id of the document that it is about."""
    if resource.get("resourceType") == DOCUMENT:
        yield DOCUMENT, _text(resource, "id") or ""
        for relation in [] if _in_error(resource) else _all(resource, "relatesTo"):
            code = _text(relation, "code", "code.coding.code")
            target = _id_in(relation, "target.reference")
            if code == "replaces" and target != _text(resource, "id"):
                yield REPLACED, target
    for request in _all(resource, "entry.request"):
        if _text(request, "method") == "DELETE" and f"{DOCUMENT}/" in (_text(request, "url") or ""):
            yield DELETED, _id_in(request, "url")


def _read(survey: Survey, path: Location, wanted: Wanted) -> Iterator[pa.Table]:
    if missing := [name for name in wanted.required if name not in COLUMNS]:
        raise UserError(
            f"{path} is FHIR, which has no column '{wanted.spelling(missing[0])}'. Give labels in "
            "a table of their own, under label.file."
        )
    rows = (
        _row(number, resource, survey)
        for number, resource in _resources(path)
        if resource.get("resourceType") == DOCUMENT and (str(path), number) not in survey.outdated
    )
    return batched(rows, wanted)


def _row(number: int, document: dict[str, Any], survey: Survey) -> Row:
    note_id, text = _text(document, "id"), None
    reasons = {
        IN_ERROR: _in_error(document),
        DELETED: note_id in survey.deleted,
        REPLACED: note_id in survey.replaced,
    }
    withheld = next((reason for reason, holds in reasons.items() if holds), None)
    times = (_text(document, path) or "" for path in TIMES)
    if not withheld and (text := _attached_text(document)) is None:
        withheld = UNREADABLE
    return number, {
        "note_id": note_id,
        "text": text,
        "patient_id": _id_in(document, "subject.reference"),
        # The second is where FHIR R5 has it.
        "admission_id": _id_in(document, "context.encounter.reference", "context.reference"),
        "time": next((time for time in times if not PARTIAL_DATE.fullmatch(time)), None),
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
