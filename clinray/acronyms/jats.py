"""The running text of a JATS article, a paragraph a line."""

import re
from html.entities import html5

from lxml import etree

LARGEST_ARTICLE = 50_000_000  # bytes
NOT_TEXT = (
    *("ref-list", "journal-meta", "article-id", "article-categories", "contrib-group", "aff"),
    *("author-notes", "permissions", "pub-date", "history", "object-id", "tex-math", "citation"),
)
BLOCK_END = re.compile(rb"</(?=(?:p|t[dh]|title|label|term|kwd|article-title|alt-title|subtitle)>)")
ONE_LINE = bytes.maketrans(b"\n\r\t", b"   ")
IDS = etree.XPath("(//article-meta)[1]/article-id")


class Broken(Exception):
    """Why an article is rejected."""


def read_article(xml: bytes) -> tuple[str | None, str]:
    """Its PMC id or else its DOI, and its text."""
    if len(xml) > LARGEST_ARTICLE:
        raise Broken("over 50 MB")
    # References are a third of the parser's work, so they go before it where that is simple.
    start, end = xml.find(b"<ref-list"), xml.rfind(b"</ref-list>")
    if 0 < start < end and xml.find(b"<ref-list", start + 1, end) < 0:
        xml = xml[:start] + xml[end + len(b"</ref-list>") :]
    xml = BLOCK_END.sub(b"\n</", xml.translate(ONE_LINE)).replace(b"<break/>", b"\n")
    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
    )
    try:
        root = etree.fromstring(xml, parser)
    except etree.XMLSyntaxError:
        raise Broken("not well-formed XML, or nested too deeply") from None
    if root.tag != "article" and root.find("article") is None:
        raise Broken("not a JATS article")
    ids = {node.get("pub-id-type"): (node.text or "").strip() for node in IDS(root)}
    pmc = ids.get("pmc") or ids.get("pmcid")

    for link in root.iter("xref"):
        if link.get("ref-type") == "bibr":
            link.tag = "citation"
    # The DTD is never read, so a named character is looked up, and any other entity is dropped.
    for entity in root.iter(etree.Entity):
        entity.tail = html5.get(f"{entity.name};", "") + (entity.tail or "")
    etree.strip_elements(root, etree.Entity, *NOT_TEXT, with_tail=False)
    text = etree.tostring(root, method="text", encoding="unicode").replace("\xa0", " ")
    return f"PMC{pmc.removeprefix('PMC')}" if pmc else ids.get("doi"), text
