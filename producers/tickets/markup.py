"""HTML bodies as the text that a mail reader would show."""

import html
import re

from inscriptis.css_profiles import CSS_PROFILES
from inscriptis.html_engine import Inscriptis
from inscriptis.model.config import ParserConfig
from lxml import etree

from stepward.producers.tickets.cells import BadValue

_CONFIG = ParserConfig(css=CSS_PROFILES["strict"])
_TAG = re.compile(r"<(?:/?[a-z][a-z\d:]*[\s/>]|!)", re.IGNORECASE)
_END_OF_PAGE = re.compile(r"</(?:body|html)\s*>", re.IGNORECASE)


def html_to_text(body: str) -> str:
    if not _TAG.search(body):  # Helpdesks mix in plain bodies, whose line breaks mean something.
        return html.unescape(body)
    # By default the parser drops, without a word, what follows a large inline image or </html>.
    parser = etree.HTMLParser(huge_tree=True, encoding="utf-8")
    tree = etree.fromstring(_END_OF_PAGE.sub("", body).encode(), parser)
    if parser.error_log.filter_from_fatals():
        raise BadValue("the HTML is nested too deeply to read")
    if tree is None:
        return ""
    return "\n".join(line.rstrip() for line in Inscriptis(tree, _CONFIG).get_text().split("\n"))
