"""The commands in a shell block, and the output that a page shows for them."""

import re
import shlex
from dataclasses import dataclass

_OPERATORS = {"|", "||", "&&", ";", "&"}
_REDIRECTS = {"<", ">", ">>", ">&"}
_ASSIGNMENT = re.compile(r"[A-Z_][A-Z_0-9]*=")


@dataclass(frozen=True)
class Command:
    line: str
    shown: str = ""

    @property
    def programs(self):
        """The words of each program on the line, without variables and redirections."""
        lexer = shlex.shlex(re.sub(r" 2>", " >", self.line), posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        programs = [[]]
        for word in lexer:
            if word in _OPERATORS:
                programs.append([])
            elif word in _REDIRECTS:
                next(lexer)
            elif programs[-1] or not _ASSIGNMENT.match(word):
                programs[-1].append(word)
        return [words for words in programs if words]


def commands_in(block):
    text = block.text.replace("\\\n", " ")
    if block.language != "console":
        return [Command(line) for line in text.splitlines() if line.strip()]
    found = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE)
    return [Command(line, shown.strip("\n")) for line, shown in found]


def shows(shown, output):
    """A line of `...` stands for any lines, and `…` for any text within a line."""
    pattern = "".join(
        r"(?:.*\n)*?"
        if line.strip() == "..."
        else ".*".join(map(re.escape, line.rstrip().split("…"))) + r" *\n"
        for line in shown.splitlines()
    )
    return re.fullmatch(pattern, output.strip("\n") + "\n") is not None
