"""Writing a program as the source of a PyTorch module."""

from __future__ import annotations

import builtins
import functools
import re
from collections import ChainMap, Counter
from collections.abc import Callable, Hashable, Iterator, Sequence

from netferry.formats.pnnx import TORCH_DTYPES
from netferry.ir import Shape, Sym, Type, facts, wording
from netferry.writers.pnnx import snippets
from netferry.writers.pnnx.control import IF, LOOP
from netferry.writers.pnnx.program import ATTRIBUTE, EXPRESSION, Names, Operand, Program, Step, body_prefix
from netferry.writers.pnnx.source import arguments_text, identifier, quoted, text_of

_WIDTH = 120
_GLOBALS = """Model F nn torch np zipfile functools Path WEIGHTS STORED_AS INPUTS load_weights unmet_assumptions run
self device min max int roi_align nms loop"""
_MODULE_MEMBERS = """add_module apply bfloat16 buffers call_super_init children compile cpu cuda double dump_patches
eval extra_repr float forward get_buffer get_extra_state get_parameter get_submodule half ipu load_state_dict modules
mtia named_buffers named_children named_modules named_parameters parameters register_backward_hook register_buffer
register_forward_hook register_forward_pre_hook register_full_backward_hook register_full_backward_pre_hook
register_load_state_dict_post_hook register_load_state_dict_pre_hook register_module register_parameter
register_state_dict_post_hook register_state_dict_pre_hook set_extra_state set_submodule share_memory state_dict to
to_empty train training type xpu zero_grad T_destination smart_apply"""  # transformers adds the last one.
# A view joins the line before it, as in `self.linear(x).transpose(1, 2)`, while that stays this short.
_CHAIN_WIDTH = 96
_FACTORIES = ("torch.arange", "torch.full", "torch.rand", "torch.randn", "torch.tensor")
_LIBRARY = ("F.", "torch.", "Tensor.")


def script_text(program: Program, weights_file: str, assumptions: Sequence[facts.Assumption]) -> str:
    script = _Script()
    model = _Class(script, program, top_level=True)
    inputs = [
        f"    ({quoted(name)}, {quoted(x.type.dtype.name)}, {_shape_text(x.type.shape)}),"
        for name, x in zip(model.parameters, program.inputs)
        if x.type is not None
    ]
    stored = [f"    {quoted(member)}: {quoted(name)}," for member, name in model.stored]
    words, rules = wording.in_words(assumptions), dict[str, list[str]]()
    for item in assumptions:
        rules.setdefault(f"a rule: {words[item]}" if item in words else str(item), []).append(_over_sizes(str(item)))
    tests = [f"        {quoted(rule)}: {' and '.join(parts)}," for rule, parts in rules.items()]
    parts = [
        snippets.HEADER.format(weights=quoted(weights_file)),
        *script.definitions.values(),
        model.text("Model", _docstring(model)),
        snippets.TABLES.format(stored=_rows(stored), inputs=_rows(inputs), tests=_rows(tests, "    ")),
        snippets.FOOTER,
    ]
    return "\n\n\n".join(part.strip("\n") for part in parts) + "\n"


def _shape_text(shape: Shape) -> str:
    return text_of([str(size) if isinstance(size, Sym) else size for size in shape], {})


def _rows(rows: Sequence[str], indent: str = "") -> str:
    return "\n".join(["", *rows, indent]) if rows else ""


def _over_sizes(formula: str) -> str:
    return re.sub(r"\b[A-Za-z]\w*\b(?!\()", lambda found: f'size["{found[0]}"]', formula)


def _docstring(model: _Class) -> list[str]:
    takes = [f"    Takes {name}: {x.type}." for name, x in zip(model.parameters, model.program.inputs)]
    return ['    """Call eval() before inference. With weights=None the layers start afresh.', "", *takes, '    """']


class _Script:
    """The functions and classes that precede Model."""

    def __init__(self) -> None:
        self.names = Names([*_GLOBALS.split(), "weights", *vars(builtins)])
        self.definitions: dict[str, str] = {}
        self._known: dict[str, str] = {}

    def define(self, wanted: str, text: Callable[[str], str]) -> str:
        """The name of `text(name)`, which is added unless an equal definition is there."""
        key = text(wanted)
        if key not in self._known:
            self._known[key] = name = self.names.fresh(wanted)
            self.definitions[name] = text(name)
        return self._known[key]

    def function(self, type: str) -> str:
        if type in snippets.FUNCTIONS:
            name = type.rpartition(".")[2].lower()
            self.definitions[name] = snippets.FUNCTIONS[type]
            return name
        return self.define(
            f"custom_{identifier(type, 'op')}", lambda name: snippets.CUSTOM.format(name=name, type=quoted(type))
        )


class _Class:
    def __init__(self, script: _Script, program: Program, top_level: bool = False) -> None:
        self.script, self.program = script, program
        self.members, self.shared = Names(_MODULE_MEMBERS.split()), dict[Hashable, str]()
        self.built: list[str] = []
        self.lines: list[str] = []
        self.stored: list[tuple[str, str]] = []
        self.names: dict[Operand, str] = {}
        self.show = functools.partial(text_of, names=self.names)
        self.locals = Names([*_GLOBALS.split(), "_"])
        for operand in program.inputs:
            label = identifier(operand.label if top_level or operand.type is None else "", "x")
            self.names[operand] = self.locals.fresh(f"{label}_" if label.startswith("custom_") else label)
        self.parameters = list(self.names.values())
        self.on_device = any(x.type for x in program.inputs) and any(s.type in _FACTORIES for s in program.steps)
        if self.on_device:
            self.lines.append(f"device = {next(self.names[x] for x in program.inputs if x.type)}.device")
        self._forward()

    def text(self, name: str, docstring: Sequence[str] = ()) -> str:
        own = ["if weights is not None:", "    load_weights(self, weights)"] if docstring else []
        lines = [f"class {name}(nn.Module):", *docstring, *[""] * bool(docstring)]
        if self.built or own:
            lines.append(f"    def __init__(self{', weights=WEIGHTS' if own else ''}):")
            lines += [*_indented(["super().__init__()", *self.built, *own]), ""]
        lines.append(f"    def forward({', '.join(['self', *self.parameters])}):")
        return "\n".join([*lines, *_indented(self.lines)])

    def _forward(self) -> None:
        """A result takes over the variable of an operand that is no longer needed, as in `x = F.relu(x)`."""
        program = self.program
        last_use = {operand: index for index, step in enumerate(program.steps) for operand in step.operands()}
        last_use.update((operand, len(program.steps)) for _, operand in program.outputs)
        uses = Counter([x for step in program.steps for x in step.operands()] + [y for _, y in program.outputs])
        free: list[str] = []
        temporary = {x for x in program.inputs if self.names[x].partition("_")[0] == "x"}
        chain: tuple[Operand, str] | None = None
        for index, step in enumerate(program.steps):
            if step.type == ATTRIBUTE:
                self.names[step.outputs[0]] = f"self.{self._attribute(step)}"
                continue
            call = self._call(step)
            if chain and step.python and step.args.get("input") is chain[0] and uses[chain[0]] == 1:
                joined = step.python(functools.partial(text_of, names=ChainMap({chain[0]: chain[1]}, self.names)))
                if len(joined) <= _CHAIN_WIDTH:
                    call = joined
                    self.lines.pop()
            done = [self.names[x] for x in dict.fromkeys(step.operands()) if last_use[x] == index and x in temporary]
            free = done + free
            for operand in step.outputs:
                self.names[operand] = "_" if not uses[operand] else free.pop(0) if free else self.locals.fresh("x")
                temporary.add(operand)
            targets = [self.names[operand] for operand in step.outputs]
            if step.type == "nn.LSTM":
                targets[1:] = [f"({', '.join(targets[1:])})"]
            self.lines.append(f"{', '.join(targets)} = {call}")
            chain = (step.outputs[0], call) if len(targets) == 1 and step.type not in (EXPRESSION, IF) else None
        self.lines.append(f"return {', '.join(self.names[operand] for _, operand in program.outputs) or '()'}")

    def _call(self, step: Step) -> str:
        inputs = list(map(self.show, step.inputs))
        if step.type == EXPRESSION:
            return self.show(step.args["expr"])
        if step.bodies:
            return self._call_with_bodies(step, inputs)
        if step.python:
            return step.python(self.show)
        if step.module:
            states = [f"({', '.join(inputs[1:])})"] if len(inputs) == 3 else inputs[1:]
            return f"self.{self._module(step)}({', '.join(inputs[:1] + states)})"
        if not step.type.startswith(_LIBRARY) and step.type not in snippets.FUNCTIONS:
            params = [f"{identifier(key, 'param')}={self.show(item)}" for key, item in step.args.items()]
            return f"{self.script.function(step.type)}({', '.join(inputs + params)})"
        arguments = [f"[{', '.join(inputs)}]"] if inputs else []
        arguments += arguments_text(step.type, step.args, self.show, not inputs)
        arguments += ["device=device"] * (self.on_device and step.type in _FACTORIES)
        if step.type.startswith("Tensor."):
            return f"{arguments[0]}.{step.type.partition('.')[2]}({', '.join(arguments[1:])})"
        function = self.script.function(step.type) if step.type in snippets.FUNCTIONS else step.type
        return f"{function}({', '.join(arguments)})"

    def _call_with_bodies(self, step: Step, inputs: list[str]) -> str:
        members = [f"self.{self._body(step, key)}" for key in step.bodies]
        if step.type == IF:
            split = 1 + step.args["then_inputs"]
            then_call, else_call = (", ".join(part) for part in (inputs[1:split], inputs[split:]))
            return f"{members[0]}({then_call}) if {inputs[0]} else {members[1]}({else_call})"
        if step.type == LOOP:
            count, (trips, condition) = step.args["carried"], (self.show(step.args[k]) for k in ("trips", "condition"))
            empty = [self._empty_stack(y.type) for y in step.outputs[count:] if y.type]
            lists = (f"[{', '.join(part)}]" for part in (inputs[:count], inputs[count:], empty))
            call = f"{self.script.function(LOOP)}({', '.join([members[0], trips, condition, *lists])})"
            return call + "[0]" * (len(step.outputs) == 1)
        return f"{members[0]}({', '.join(inputs)})"

    def _empty_stack(self, type: Type) -> str:
        shape = [0 if isinstance(size, Sym) else size for size in type.shape[1:]]
        return f"({TORCH_DTYPES[type.dtype.name]}, {self.show(shape)})"

    def _body(self, step: Step, key: str) -> str:
        inner, stored_as = _Class(self.script, step.bodies[key]), f"{step.name}.{body_prefix(key)}"
        member = self.members.fresh(identifier(stored_as, "block"))
        name = self.script.define(identifier(inner.program.title, "Block"), inner.text)
        self.built.append(f"self.{member} = {name}()")
        self.stored += [(f"{member}.{path}", stored_as + name) for path, name in inner.stored]
        return member

    def _module(self, step: Step) -> str:
        """A module that the source calls twice is built once."""
        arguments = arguments_text(step.type, step.args, self.show)
        dtypes = {tensor.dtype.name for tensor in step.weights.values()} - {"float32"}
        call = f"{step.type}({', '.join(arguments + [f'dtype={TORCH_DTYPES[name]}' for name in dtypes])})"
        key = (step.module, call, *(tensor.key for tensor in step.weights.values()))
        if key not in self.shared:
            self.shared[key] = member = self.members.fresh(identifier(step.name, "layer"))
            self.built.append(f"self.{member} = {call}")
            self.stored += [(member, step.name)] * bool(step.weights)
        return self.shared[key]

    def _attribute(self, step: Step) -> str:
        member, tensor = self.members.fresh(identifier(step.name, "weight")), step.weights["data"]
        dtype = "" if tensor.dtype == "float32" else f", dtype={TORCH_DTYPES[tensor.dtype.name]}"
        zeros = f"torch.zeros({', '.join(map(str, tensor.shape)) or '()'}{dtype})"
        if step.trainable:
            self.built.append(f"self.{member} = nn.Parameter({zeros})")
        else:
            self.built.append(f"self.register_buffer({quoted(member)}, {zeros})")
        self.stored.append((member, step.name))
        return member


def _indented(statements: Sequence[str]) -> Iterator[str]:
    """Statements of a method. The arguments of a long call move to a line of their own."""
    for statement in statements:
        head, bracket, rest = statement.partition("(")
        if len(statement) + 8 > _WIDTH and " = " in head and _closes_last(rest):
            yield from (f"        {head}{bracket}", f"            {rest[:-1]}", "        )")
        else:
            yield f"        {statement}"


def _closes_last(text: str) -> bool:
    depth = 1
    for index, character in enumerate(text, 1):
        depth += (character == "(") - (character == ")")
        if not depth:
            return index == len(text)
    return False
