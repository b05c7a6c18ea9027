"""The code in a TorchScript file. Each definition is parsed when first called, and equal ones only once.

A trace holds one copy of a class for each instance, so hundreds of methods differ only in the type of `self`.
"""

from __future__ import annotations

import ast
import re
from typing import Any, TypeVar

from netferry.errors import InputError
from netferry.formats.archive import Archive
from netferry.readers.pytorch import locations, pickles
from netferry.readers.pytorch.faults import ProgramError, expected
from netferry.records import NamedTuple

Definition = TypeVar("Definition", bound=ast.stmt)
_DEFINITION = re.compile(r"^(?:class|def) (\w+)\(?(\w*)", re.MULTILINE)
# A pattern that starts with plain text is found several times faster than one that starts with "^".
_METHOD = re.compile(r"  def (?<=^  def )(\w+)\((?:self: [\w.]+)?", re.MULTILINE)
# PyTorch spells each byte of a non-ASCII letter in octal. Where C's char is signed, the digits count down from "0".
_ESCAPES = re.compile(r"\\\\|(?:\\(?!000)(?:[23][0-7]{2}|[./0][)-0]{2}))+")


class Function(NamedTuple):
    """`line` counts the lines in `file` that come before the tree's first."""

    tree: ast.FunctionDef
    file: str
    line: int


class Class:
    def __init__(self, name: str, base: str, file: str, line: int, text: str) -> None:
        self.name, self.base, self.file, self.line, self.text = name, base, file, line, text
        self.starts = list(_METHOD.finditer(text))
        self.methods: dict[str, Function | None] = {}

    def declarations(self) -> list[ast.stmt]:
        """The statements before the first method."""
        return _parse(self.text[: self.starts[0].start()] if self.starts else self.text, self.file, ast.ClassDef).body

    def method_names(self) -> list[str]:
        return [match[1] for match in self.starts]

    def fields(self) -> dict[str, ast.expr]:
        """Those of a named tuple, with their types."""
        return {ast.unparse(x.target): x.annotation for x in self.declarations() if isinstance(x, ast.AnnAssign)}


class Code:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._definitions: dict[str, Class | Function] = {}
        self._trees: dict[str, ast.FunctionDef] = {}
        self._debug: dict[str, Any] = {}

    def find(self, qualified_name: str) -> Class | Function | None:
        if qualified_name not in self._definitions:
            package = qualified_name.rpartition(".")[0]
            file = f"code/{package.replace('.', '/')}.py"
            if file in self._archive:
                self._index(package, file)
        return self._definitions.get(qualified_name)

    def method(self, owner: Class, name: str) -> Function | None:
        if name not in owner.methods:
            owner.methods[name] = None
            for match, following in zip(owner.starts, [*owner.starts[1:], None]):
                if match[1] == name:
                    body = owner.text[match.end() : following.start() if following else None]
                    text = f"def method({'self' if 'self: ' in match[0] else ''}{body}"
                    if text not in self._trees:
                        self._trees[text] = _parse(text, owner.file, ast.FunctionDef)
                    line = owner.line + owner.text.count("\n", 0, match.start())
                    owner.methods[name] = Function(self._trees[text], owner.file, line)
        return owner.methods[name]

    def location(self, function: Function, node: ast.expr | ast.stmt) -> str:
        """Where the user wrote what became this node; empty if the file does not say."""
        try:
            lines, texts, ranges = self._debug_records(function.file)
            row = function.line + node.lineno - 1
            offset = sum(map(len, lines[:row])) + node.col_offset
            (pieces, file, first_line), start, _ = [record for record in ranges if record[0] <= offset][-1][1]
            source = "".join(texts[piece] for piece in pieces)
            traced = locations.in_traced_stack(source) if start == 0 else ""
            return traced or (locations.place(texts[file], first_line + source.count("\n", 0, start)) if source else "")
        except (InputError, ProgramError, LookupError, TypeError, ValueError, AttributeError):
            return ""

    def _debug_records(self, file: str) -> Any:
        if file not in self._debug:
            _, texts, ranges = expected(pickles.load(self._archive, f"{file}.debug_pkl"), tuple, "source ranges")
            self._debug[file] = self._archive.read(file).splitlines(keepends=True), texts, ranges
        return self._debug[file]

    def _index(self, package: str, file: str) -> None:
        try:
            text = self._archive.read(file).decode()
        except UnicodeDecodeError:
            raise self._archive.damaged(f"{file} is not text") from None
        starts = list(_DEFINITION.finditer(text))
        line, counted = 0, 0
        for match, following in zip(starts, [*starts[1:], None]):
            line, counted = line + text.count("\n", counted, match.start()), match.start()
            name, own = f"{package}.{match[1]}", text[match.start() : following.start() if following else None]
            if name not in self._definitions:
                is_class = match[0].startswith("class")
                definition = Class(match[1], match[2], file, line, own) if is_class else None
                self._definitions[name] = definition or Function(_parse(own, file, ast.FunctionDef), file, line)


def _unescaped(match: re.Match[str]) -> str:
    if match[0] == "\\\\":
        return match[0]
    numbers = [[ord(digit) - ord("0") for digit in escape] for escape in match[0].split("\\")[1:]]
    return bytes((64 * high + 8 * middle + low) % 256 for high, middle, low in numbers).decode(errors="replace")


def _parse(text: str, file: str, kind: type[Definition]) -> Definition:
    text = _ESCAPES.sub(_unescaped, text) if "\\" in text else text
    try:
        return expected(ast.parse(text).body[0], kind, "a definition")
    except (SyntaxError, ValueError, MemoryError) as error:
        raise InputError(f"{file} in the model is not valid TorchScript ({error}). Export the model again.") from None
