"""Partial evaluation of TorchScript's statements.

Where shapes and constants decide, one path of a branch is followed and a loop is unrolled. The others stay.
"""

from __future__ import annotations

import ast
import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Sequence

from netferry import limits
from netferry.errors import Decline
from netferry.formats.archive import Archive
from netferry.ir import Size, Sym, Value, facts, sizes
from netferry.readers.common.loops import Budget
from netferry.readers.pytorch.aliasing import Handle, is_unknown
from netferry.readers.pytorch.carrier import Findings
from netferry.readers.pytorch.faults import ProgramError, expected, paired
from netferry.readers.pytorch.script import carrying
from netferry.readers.pytorch.script.code import Function
from netferry.readers.pytorch.script.expressions import Evaluator, Frame, Raised
from netferry.readers.pytorch.script.journal import decline_for
from netferry.readers.pytorch.script.objects import Object
from netferry.readers.pytorch.script.paths import Route


class Interpreter(Evaluator):
    def __init__(self, archive: Archive, route: Route, findings: Findings) -> None:
        super().__init__(archive, findings)
        self.route = route
        self._stores: dict[ast.FunctionDef, Counter[str]] = {}
        self._depth = self._open_branches = 0
        self._statements = Budget("the number of statements run", 5 * limits.NODES)
        self._steps = Budget("the number of iterations of all loops", 5 * limits.UNROLLED_STEPS)
        self.frame = Frame(None, {}, ())  # type: ignore[arg-type]

    def run(self, function: Function, args: list[object], kwargs: dict[str, object] | None = None) -> object:
        signature, modules = function.tree.args, self.frame.modules
        variables = {parameter.arg: item for parameter, item in zip(signature.args, args)}
        if len(args) < len(signature.args):
            for parameter, default in zip(reversed(signature.args), reversed(signature.defaults)):
                variables.setdefault(parameter.arg, self.evaluate(default))
        variables.update(kwargs or {})
        self.d.note_reading(args)
        owner = args[0] if args else None
        if type(owner) is Object and (definition := owner.definition) and definition.base == "Module":
            modules = modules if modules and modules[-1][0] == owner.path else (*modules, (owner.path, definition.name))
        outer, self.frame = self.frame, Frame(function, variables, modules)
        self._depth += 1
        limits.check("the depth of calls", self._depth, limits.NESTING)
        try:
            # The printer leaves one `return`, at the end.
            *body, last = function.tree.body
            self._execute(body if isinstance(last, ast.Return) else function.tree.body)
            return self.evaluate(last.value) if isinstance(last, ast.Return) and last.value else None
        finally:
            self.frame, self._depth = outer, self._depth - 1

    def _execute(self, statements: Sequence[ast.stmt]) -> None:
        self._statements.spend(len(statements) + 1)
        for statement in statements:
            if type(statement) is ast.Assign:
                self._assign(statement.targets[0], self.evaluate(statement.value))
                continue
            match statement:
                case ast.Expr(value):
                    self.evaluate(value)
                case ast.AnnAssign(target, _, value) if value is not None:
                    self._assign(target, self.evaluate(value))
                case ast.If():
                    self._branch(statement)
                case ast.For():
                    self._count(statement)
                case ast.While():
                    self._repeat(statement)
                case ast.With():
                    self._with(statement)
                case ast.Delete([ast.Subscript(items, key)]):
                    self.operate("aten::Delete", [self.evaluate(items), self.evaluate(key)], {}, statement)
                case ast.FunctionDef(name):
                    # The body of a fork, which uses the variables around it.
                    closure = self.frame.function._replace(tree=statement)
                    self.frame.variables[name] = functools.partial(self.run, closure, [], self.frame.variables)
                case ast.Pass() | ast.Delete():
                    pass
                case _:
                    self.lose(None, statement, type(statement).__name__, "this kind of statement is not supported")

    def _assign(self, target: ast.expr, item: object) -> None:
        if type(target) is ast.Name:
            self.frame.variables[target.id] = item
            if self._depth == 1 and type(item) is Handle and target.id[0] != "_":
                value = item.cell.value
                if type(value) is Value and value.producer is not None and not value.name:
                    value.name = target.id
        elif isinstance(target, (ast.Tuple, ast.List)):
            parts = [item] * len(target.elts) if is_unknown(item) else list(expected(item, (list, tuple), "a tuple"))
            while len(parts) < len(target.elts):
                parts.append(self.unknown() if self.d.lost else self.d.gap("netferry does not compute this result", []))
            for inner, part in paired(target.elts, parts, "values to unpack"):
                self._assign(inner, part)
        elif isinstance(target, ast.Attribute):
            owner = expected(self.evaluate(target.value), Object, "an object")
            # Reading it first shows what it held before.
            self.state.attribute(owner, target.attr)
            self.journal.note(owner.attributes, target.attr)
            owner.attributes[target.attr] = item
        elif isinstance(target, ast.Subscript):
            self.operate(
                "aten::_set_item", [self.evaluate(target.value), self.evaluate(target.slice), item], {}, target
            )

    def _branch(self, node: ast.If) -> None:
        condition = self.condition(node.test)
        if not isinstance(condition, Handle):
            return self._execute(node.body if condition else node.orelse)
        # An assertion on values that are not known yet: valid inputs pass it.
        for failing, passing in ((node.body, node.orelse), (node.orelse, node.body)):
            if any(map(_raises, failing)):
                return self._execute(passing)
        test, reason = self.d.read(condition.cell), "its condition is not known"
        if isinstance(test, Value) and test.const is not None:
            return self._execute(node.body if test.scalar() else node.orelse)
        self._open_branches += 1
        if self._open_branches > limits.WHILE_STEPS:
            reason = f"it depends on the values in a tensor, as over {limits.WHILE_STEPS:,} branches before it do"
        elif isinstance(test, Value) and self.d.lost is None:
            try:
                rest = self._merge(node, test)
            except Decline as failure:
                reason = ", and ".join(filter(None, (str(failure), self.route.refusal)))
            else:
                return self._execute(rest)
            if not self.journal.in_body and not self.route.refusal:
                self.locate("prim::If", node)
                return self._execute(node.body if self.route.choose(self.d.b, test) else node.orelse)
        self.lose(condition, node, "prim::If", reason)
        self._survey(node.body)
        self._survey(node.orelse)

    def _merge(self, node: ast.If, test: Value) -> Sequence[ast.stmt]:
        """Read both paths, and give what is left to run: nothing, or one path if the other raises an error."""
        from netferry.readers.pytorch.script import branches

        lasting = _assigned(node.body) & _assigned(node.orelse) | self._outliving(node)
        self._forget(_assigned([node]) - lasting)
        with self.journal.new_body() as first, self.journal.new_body() as second:
            for trial, path, other in ((first, node.body, node.orelse), (second, node.orelse, node.body)):
                try:
                    with self.journal.during(trial):
                        self._execute_keeping(lasting, path)
                except Raised:
                    return other
            self.locate("prim::If", node)
            branches.merge(self.journal, test, (first, second), self._visible())
        return ()

    def _execute_keeping(self, lasting: set[str], statements: Sequence[ast.stmt]) -> None:
        """In a trial. The other variables that the statements assign are their own."""
        for name in sorted(lasting | _assigned(statements)):
            self.journal.note(self.frame.variables, name)
        self._execute(statements)
        self._forget(_assigned(statements) - lasting)
        if self.d.lost is not None:
            decline_for(self.d.lost.token)

    def _forget(self, names: set[str]) -> None:
        for name in names:
            self.frame.variables.pop(name, None)

    def _outliving(self, node: ast.stmt) -> set[str]:
        """The variables that are assigned both in this statement and elsewhere in the function."""
        tree = self.frame.function.tree
        if tree not in self._stores:
            self._stores[tree] = Counter([*_stores([tree]), *(parameter.arg for parameter in tree.args.args)])
        return {name for name, count in Counter(_stores([node])).items() if count < self._stores[tree][name]}

    def _visible(self) -> set[int]:
        return carrying.reachable([self.frame.variables, *self.state.constants_read()])

    def _count(self, node: ast.For) -> None:
        if not isinstance(node.iter, ast.Call) or not node.iter.args:
            raise ProgramError("a for loop does not count through a range")
        count = self.evaluate(node.iter.args[0])
        try:
            size = self.operate("aten::Int", [count], {}, node) if isinstance(count, Handle) else count
            if is_unknown(size) or (isinstance(size, Sym) and self.d.lost is not None):
                raise Decline("its number of iterations is not known")
            try:
                trips = facts.fixed(size if isinstance(size, Sym) else expected(size, int, "a number of iterations"))
            except Decline:
                return self._count_at_run_time(node, expected(size, Sym, "a dynamic size"))
            if trips > limits.UNROLLED_STEPS:
                raise Decline(f"it has more than {limits.UNROLLED_STEPS:,} iterations")
        except Decline as reason:
            self._assign(node.target, self.lose(count, node, "prim::Loop", str(reason)))
            return self._survey(node.body)
        for index in range(trips):
            self._assign(node.target, index)
            if not self._step(node.body):
                return None

    def _count_at_run_time(self, node: ast.For, count: Sym) -> None:
        def add(first: int) -> None:
            self._add_loop(node, count - first, True, lambda index: self._assign(node.target, index + first))

        try:
            add(0)
        except Decline:
            # The first iteration is often another kind, which makes the state that the others carry.
            if sizes.example(count) is None or not facts.decide(count, ">=", 1):
                raise
            self._assign(node.target, 0)
            if self._step(node.body):
                add(1)

    def _add_loop(
        self, node: ast.For | ast.While, trips: Size | None, going: object, begin: Callable[[Sym], None] | None = None
    ) -> None:
        from netferry.readers.pytorch.script.loops import Loop

        def step(index: Sym) -> object:
            self._steps.spend()
            if begin:
                begin(index)
            self._execute_keeping(lasting, node.body)
            return self.condition(node.test) if isinstance(node, ast.While) else True

        lasting = self._outliving(node)
        self._forget(_assigned([node]) - lasting)
        self.locate("prim::Loop", node)
        Loop(self.journal, self.lists, step, self._visible).add(trips, going)

    def _repeat(self, node: ast.While) -> None:
        # The printer tests a variable, and assigns it at the end of the body.
        test = node.test
        is_endless = isinstance(test, ast.Constant) or (isinstance(test, ast.Name) and test.id not in _assigned([node]))
        if is_endless:
            going = self.condition(test)
            going = going and self._step(node.body) if not isinstance(going, Handle) else going
        else:
            # As in a for loop, the first iteration may be of another kind.
            for _ in range(2 * self._must_stay(node)):
                with contextlib.suppress(Decline):
                    return self._add_loop(node, None, self.condition(test))
                going = self.condition(test)
                if isinstance(going, Handle) or not going or not self._step(node.body):
                    break
            going = self._unroll(node)
        if not isinstance(going, Handle):
            if going:
                self.lose(None, node, "prim::Loop", f"it has more than {limits.WHILE_STEPS:,} iterations")
            return None
        try:
            if is_unknown(going) or self.d.lost is not None:
                raise Decline("its condition is not known")
            self._add_loop(node, None, going)
        except Decline as reason:
            self.lose(going, node, "prim::Loop", str(reason))
            self._survey(node.body)

    def _must_stay(self, node: ast.While) -> bool:
        """Whether unrolling would meet an unknown condition, or fix a dynamic size as `while i < x.size(1)` does."""

        def fixed() -> int:
            return sum(bool(facts.holds(n, "==", sizes.example(n) or 0)) for n in self.journal.input_sizes())

        if not self.journal.input_sizes() or self.d.lost is not None:
            return False
        variables, self.frame.variables, before = self.frame.variables, dict(self.frame.variables), fixed()
        try:
            with self.journal.checkpoint(), self.journal.new_body() as trial, self.journal.during(trial):
                return isinstance(self._unroll(node), Handle) or fixed() > before
        except Raised:
            return False
        finally:
            self.frame.variables = variables

    def _unroll(self, node: ast.While) -> object:
        """Run iterations while the condition is known to hold. Gives the condition then: True if they do not end."""
        for _ in range(limits.WHILE_STEPS):
            going = self.condition(node.test)
            if isinstance(going, Handle) or not going:
                return going
            if not self._step(node.body):
                return False
        return True

    def _step(self, body: Sequence[ast.stmt]) -> bool:
        """Run one iteration. False if the path is lost: the model is refused then, so more would only cost time."""
        self._steps.spend()
        if self.d.lost is not None:
            self._survey(body)
            return False
        self._execute(body)
        return True

    def _with(self, node: ast.With) -> None:
        manager = self.evaluate(node.items[0].context_expr)
        entered = self.call_method(manager, "__enter__", [], {})
        if node.items[0].optional_vars is not None:
            self._assign(node.items[0].optional_vars, entered)
        self._execute(node.body)
        self.call_method(manager, "__exit__", [None, None, None], {})

    def _survey(self, statements: Sequence[ast.stmt]) -> None:
        """Go through code that may or may not run, only to find the unknown ops in it."""
        with contextlib.suppress(Raised, ProgramError):
            self._execute(statements)
        for name in _assigned(statements):
            self.frame.variables[name] = self.unknown()


def _stores(statements: Sequence[ast.stmt]) -> list[str]:
    nodes = (node for statement in statements for node in ast.walk(statement))
    return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def _assigned(statements: Sequence[ast.stmt]) -> set[str]:
    return set(_stores(statements))


def _raises(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(attr="RaiseException"))):
            return True
    return False
