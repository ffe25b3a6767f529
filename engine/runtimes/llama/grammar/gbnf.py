"""Putting grammars together."""

import re

# A literal, a class of characters or a token, which all stay as they are; or else a rule's name.
PART = re.compile(r'"(?:\\.|[^"\\])*"|\[(?:\\.|[^\]\\])*\]|<[^>]*>|\{[\d, ]*\}|(?P<rule>[\w-]+)')


def renamed(grammar: str, prefix: str) -> str:
    """Its root becomes `prefix`-root, and so on."""
    return PART.sub(lambda part: f"{prefix}-{part[0]}" if part["rule"] else part[0], grammar)


def either(first: str, second: str) -> str:
    return "\n".join(["root ::= a-root | b-root", renamed(first, "a"), renamed(second, "b")])
