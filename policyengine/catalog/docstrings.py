"""Split a docstring into a tool's description and its parameters' descriptions."""

from __future__ import annotations

import re

import docstring_parser

# The parser drops notes, examples and any text after the parameters, so it is given only the parameter sections.
_HEADING = r"(?:Other )?(?:Args|Arguments|Parameters|Params)"
_INDENTED = r"(?:[ \t].*)?\n"
_GOOGLE = rf"{_HEADING}: *\n(?:{_INDENTED})+"
_NUMPY = rf"{_HEADING} *\n-+ *\n(?:[\w*]+(?:, *[\w*]+)*(?: :.*|: .+)?\n(?!---)|{_INDENTED})+"
_FIELDS = rf"(?:[:@](?:param|parameter|arg|argument|key|keyword|type) .*\n(?:{_INDENTED})*)+"  # reST and Epydoc
_PARAMETER_SECTION = re.compile(rf"^(?:{_GOOGLE}|{_NUMPY}|{_FIELDS})", re.MULTILINE)


def split_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """Return a dedented docstring without its parameter sections, and the description of each parameter by name."""
    descriptions: dict[str, str] = {}

    def extract(section: re.Match[str]) -> str:
        parameters = docstring_parser.parse(f"Summary.\n\n{section[0]}").params
        for parameter in parameters:
            if parameter.description:
                descriptions.update(dict.fromkeys(re.split(", *", parameter.arg_name), parameter.description))
        return "" if parameters else section[0]

    return _PARAMETER_SECTION.sub(extract, f"{docstring}\n").strip(), descriptions
