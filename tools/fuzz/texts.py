"""Mutating TorchScript code and PNNX param files, by token and by line."""

import re
from random import Random

from tools.fuzz import values

_TOKEN = re.compile(r"(-?\d+\.\d*(?:e[-+]?\d+)?|-?\b\d+\b|[A-Za-z_][\w.]*|\"[^\"\n]*\"|[\[(][-\d, ?]*[\])])")
_LITERALS = ["None", "True", "False", "[]", "()", "(1,)", "[0,0]", "[[1]]", "(-1,2,3)", '"x"', "?", "1.5", "0"]
# Each grows without bound, or calls what is no tensor op, unless the reader stops it. {0} is an expression.
_EXPRESSIONS = [
    "[{0}] * {n}", "{0} ** {n}", "{0} << {n}", "({0}, {0})", "{0}[{n}]", "{0}[::{n}]", "-{0}", "{0} / 0",
    "int({0})", "float({0})", "bool({0})", "str({0})", "list(range({n}))", "torch.len({0})", "torch.size({0})",
    "torch.zeros([{n}, {n}])", "torch.arange({n})", "torch.mul({0}, {n})", "torch.pow({n}, {n})",
    "torch.__lshift__(1, {n})", "torch.format({0}, {0})", "getattr(self, {0})", "(self).forward({0}, )",
    "[{0} for _ in range({n})]", "{0} if {0} else None", "lambda: {0}", "{0}.__class__", "{{{0}: {0}}}",
]  # fmt: skip
_HEADERS = ["for _ in range({n}):", "while True:", "if {0}:", "for _ in {0}:", "with {0}:", "while {0}:"]
_STATEMENTS = [
    "{0} = torch.add({0}, {0})", "{0} = [{0}, {0}]", "{0} = torch.mul({0}, {0})", "_ = torch.append({0}, {0})",
    "return {0}", "break", "continue", "del {0}", "self.{0} = self", "{0}, _ = {0}", "{0}[{n}] = {0}", "import os",
]  # fmt: skip


def tokens(rng: Random, text: str, donor: str) -> str:
    parts = _TOKEN.split(text)
    if len(parts) == 1:
        return values.text(rng, text)
    at = rng.randrange(1, len(parts), 2)
    old, draw = parts[at], rng.random()
    if draw < 0.12:
        parts[at] = rng.choice(_LITERALS)
    elif draw < 0.13:
        count = values.depth(rng)
        parts[at] = rng.choice(["(", "neg(", "add(1,"]) * count + old + ")" * count
    elif draw < 0.16:
        parts[at] = values.text(rng, old)
    elif old[0] in "[(":
        items = old[1:-1].split(",")
        place = rng.randrange(len(items))
        if draw < 0.45:
            values.rearrange(rng, items, place, [])
        else:
            items[place] = str(values.integer(rng, 2))
        parts[at] = old[0] + ",".join(items) + old[-1]
    elif old[0] in "-0123456789":
        parts[at] = str(values.real(rng) if "." in old else values.integer(rng, int(old[:20])))
    elif old in ("True", "False"):
        parts[at] = str(old == "False")
    else:
        pool = _TOKEN.findall(rng.choice([text, donor]))
        parts[at] = rng.choice([other for other in pool if _kind(other) == _kind(old)] or [old[1:]])
    return "".join(parts)


def _kind(token: str) -> tuple[bool, bool, bool]:
    return token[0].isalpha() or token[0] == "_", token[0] == '"', "." in token


def code(rng: Random, data: bytes, donor: bytes) -> bytes:
    lines, other = data.decode(errors="replace").split("\n"), donor.decode(errors="replace")
    bodies = [index for index, line in enumerate(lines) if line.startswith("    ")]
    at = rng.choice(bodies) if bodies and rng.random() < 0.9 else rng.randrange(len(lines))
    line, draw = lines[at], rng.random()
    indent = line[: len(line) - len(line.lstrip())]
    names = re.findall(r"(?<![\w.])[a-z_]\w*(?=[,)])", "\n".join(lines[max(at - 3, 0) : at + 1])) or ["self"]

    def filled(templates: list[str], operand: str = "") -> str:
        return rng.choice(templates).format(operand or rng.choice(names), n=values.integer(rng, 4))

    if draw < 0.6:
        lines[at] = tokens(rng, line, rng.choice([other, "\n".join(lines)]))
    elif draw < 0.75 and (operands := list(re.finditer(r"(?<![\w.])-?\w+(?=[,)\]])", line))):
        found = rng.choice(operands)
        lines[at] = f"{line[: found.start()]}({filled(_EXPRESSIONS, found[0])}){line[found.end() :]}"
    elif draw < 0.83:
        lines[at:at] = [indent + filled(_HEADERS), f"{indent}  {rng.choice([line.strip(), filled(_STATEMENTS)])}"]
    elif draw < 0.9:
        lines.insert(at, indent + filled(_STATEMENTS))
    else:
        values.rearrange(rng, lines, at, [indent + line.strip() for line in other.split("\n")])
    return "\n".join(lines).encode()


def param(rng: Random, data: bytes, donor: bytes) -> bytes:
    text, other = data.decode(errors="replace"), donor.decode(errors="replace")
    if rng.random() < 0.6:
        # Stored shapes would give most changed settings away before the op is read.
        text = re.sub(r"(?m)^(?!pnnx\.Input).*", lambda line: re.sub(r" #\S+", "", line[0]), text)
    lines = text.rstrip("\n").split("\n")
    at, draw = rng.randrange(len(lines)), rng.random()
    words = lines[at].split() or [""]
    settings = [index for index, word in enumerate(words) if "=" in word]
    if draw < 0.08:
        values.rearrange(rng, lines, at, other.splitlines())
        lines[1:2] = [f"{len(lines) - 2} {len(lines)}"]
        return "\n".join(lines).encode()
    if draw < 0.25:
        values.rearrange(rng, words, rng.choice(settings or [0]), re.findall(r"\S+=\S+", other))
    elif draw < 0.8 and settings:
        place = rng.choice(settings)
        key, _, value = words[place].partition("=")
        words[place] = key + "=" + tokens(rng, value, " ".join(re.findall(r"=(\S+)", other)))
    else:
        place = rng.choice([0, rng.randrange(len(words))])
        words[place] = tokens(rng, words[place], other)
    lines[at] = " ".join(words)
    return "\n".join(lines).encode()
