"""Takes credentials out of logs and Events, by the shape of the text."""

import re

_SECRET_NAME = (
    r"pass(?:word|wd|phrase)|pwd|secret|token|credential|cookie|signature|api_?key|[_.-]key\b|_pass\b|\bsig\b"
)
_QUOTE = r"""\\*["']"""  # escaped any number of times, as JSON inside JSON is
# Each keeps its group `keep`, and loses the rest of what it matches. Repeats are bounded, so the time is linear.
_SHAPES = [
    re.compile(shape)
    for shape in (
        r"(?s)(?P<keep>-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----).*?(?:-----END [A-Z ]{0,30}KEY-----|\Z)",
        r"(?P<keep>://[^\s/:@]{0,256}:)[^\s/]{1,1024}(?=@)",
        rf"(?i)(?P<keep>authorization(?:{_QUOTE})?\s{{0,9}}[:=][\s\[\\\"']{{0,9}}(?:[a-z]{{4,9}} )?)[^\s\\\"']+",
        r"(?P<keep>\b(?:Bearer|Basic) )(?=[\w.~+/-]{0,64}(?:[0-9=]|[a-z][A-Z]))[\w.~+/=-]{8,}",
        rf"(?i)(?P<keep>(?:{_SECRET_NAME}|\bauth\b)[\w.-]{{0,30}}(?:{_QUOTE})?\s{{0,9}}[:=]\s{{0,9}}{_QUOTE})[^\"'\n\\]+",
        rf"(?i)(?P<keep>(?:{_SECRET_NAME})[\w.-]{{0,30}}(?: ?= ?|: ))[^\s\"'\\]+",
        rf"(?i)(?P<keep>(?<![\w-])--[\w-]{{0,30}}?(?:{_SECRET_NAME}) )[^\s-]\S*",
        # A container's env, as JSON, YAML or Go prints it.
        rf"(?i)(?P<keep>name\W{{1,6}}\w{{0,40}}?(?:{_SECRET_NAME})\w{{0,30}}\W{{1,30}}value\W{{1,6}})[^\s,\"'\\]+",
        r"(?P<keep>\b)(?:sha256~|nvapi-|hf_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|sk-|AIza|ya29\.)[\w.-]{16,}",
        r"(?P<keep>\b)(?:(?:AKIA|ASIA)[A-Z0-9]{16}|eyJ[\w-]{10,}\.[\w-]{10,}\.[\w-]*)",
    )
]


def redacted(text: str) -> str:
    for shape in _SHAPES:
        text = shape.sub(r"\g<keep>[redacted]", text)
    return text
