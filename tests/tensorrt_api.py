"""What a TensorRT module offers, and which of it the package's source uses. As a script, prints the first as JSON."""

import ast
import json
import re
from collections import defaultdict

_SYNONYMS = {"SupportsInt": "int", "SupportsFloat": "float", "Sequence": "list", "List": "list", "buffer": "Buffer"}


def offered(module):
    """{class: {member: overloads}}. An overload is a method's signature, or a property's getter or setter."""

    def overloads(member):
        functions = [member.fget, member.fset] if isinstance(member, property) else [member] * callable(member)
        lines = [line for function in functions if function for line in (function.__doc__ or "").splitlines()]
        matches = [re.fullmatch(r"(?:\d+\. )?\w*\(((?:self|arg0): .*)\) -> (.*)", line.strip()) for line in lines]
        return [_overload(*match.groups()) for match in matches if match]

    classes = {name: each for name, each in vars(module).items() if isinstance(each, type)}
    return {
        name: {key: overloads(member) for base in each.__mro__[-2::-1] for key, member in vars(base).items()}
        for name, each in classes.items()
    }


def _overload(parameters, result):
    parts = [part.partition(": ") for part in re.split(r", (?=\w+: )", parameters)[1:]]
    return {
        "names": [name for name, _, _ in parts],
        "types": [_type(text.partition(" = ")[0]) for _, _, text in parts],
        "required": sum(" = " not in text for _, _, text in parts),
        "result": _type(result),
    }


def _type(text):
    """Releases of pybind11 spell one type in several ways."""
    bare = re.sub(r"\w+(\.|::)| \| typing.SupportsIndex|, /", "", text)
    return re.sub(r"\w+", lambda word: _SYNONYMS.get(word[0], word[0]), bare)


class Usage(ast.NodeVisitor):
    """The names in some source, leaving out what runs only `if self.is_rtx` and what `getattr` may do without."""

    def __init__(self, sources):
        self.paths, self.words, self.strings, self.assigned = set(), set(), set(), set()
        self.calls = defaultdict(set)  # By name: the number of positional arguments (None if unknown), and keywords.
        for source in sources:
            self.visit(ast.parse(source))

    def visit_Attribute(self, node):
        if not node.attr.isupper():  # An enum member is one of `paths`, which say whose it is.
            self.words.add(node.attr)
        if isinstance(node.ctx, ast.Store):
            self.assigned.add(node.attr)
        if match := re.fullmatch(r"(?:[\w.]*[._])?trt\.([A-Z]\w+)(?:\.(\w+))?", ast.unparse(node)):
            self.paths.add(match.groups())
        self.generic_visit(node)

    def visit_Constant(self, node):
        if isinstance(node.value, str):
            self.strings.add(node.value)

    def visit_FunctionDef(self, node):
        for statement in node.body:
            self.visit(statement)
            if isinstance(statement, ast.If) and ast.unparse(statement.test) == "not self.is_rtx":
                assert isinstance(statement.body[-1], ast.Return)
                break

    def visit_If(self, node):
        if ast.unparse(node.test) == "self.is_rtx":
            node.body = []
        self.generic_visit(node)

    visit_IfExp = visit_If

    def visit_Call(self, node):
        if isinstance(node.func, ast.Attribute):
            count = None if any(isinstance(each, ast.Starred) for each in node.args) else len(node.args)
            self.calls[node.func.attr].add((count, tuple(each.arg for each in node.keywords)))
        if ast.unparse(node.func) == "getattr" and len(node.args) == 3:
            del node.args[1]
        self.generic_visit(node)


def used(usage, api):
    """The (class, member) pairs of `api` that the source can reach from the classes that it names."""
    pending = [name for name, _ in usage.paths] + [name for name in usage.strings if name in api]
    found, seen = {path for path in usage.paths if path[1]}, set()
    while pending:
        if (name := pending.pop()) in api and name not in seen:
            seen.add(name)
            # Enum members and some attributes are named by strings, for `getattr`.
            members = {member for member in set(api[name]) & (usage.words | usage.strings) if member[:2] != "__"}
            found |= {(name, member) for member in members}
            pending += [overload["result"] for member in members for overload in api[name][member]]
    return found | {(name, "__init__") for name in seen if name in usage.calls}


def differences(usage, known, other):
    """What the source does with the API `known` and could not do with `other`."""
    problems = [f"{name} is missing" for name in {name for name, _ in usage.paths} if name not in other]
    for name, member in used(usage, known):
        if member not in other.get(name, ()):
            problems.append(f"{name}.{member} is missing")
            continue
        ours, theirs = known[name].get(member, []), other[name][member]
        calls = usage.calls.get(name if member == "__init__" else member) or {(None, ())}
        for count, keywords in calls | ({(1, ())} if member in usage.assigned else set()):
            wanted = _accepted(ours, count, keywords)
            if wanted and not wanted & _accepted(theirs, count, keywords):
                problems.append(f"{name}.{member} does not take {sorted(wanted)}")
    return sorted(problems)


def _accepted(overloads, count, keywords):
    """The types of the positional arguments, for each overload that takes such a call."""
    return {
        tuple(each["types"][:given])
        for each in overloads
        for given in range(len(each["types"]) + 1)
        if count in (None, given) and given + len(keywords) >= each["required"]
        if set(keywords) <= set(each["names"][given:])
    }


if __name__ == "__main__":
    import tensorrt_bindings

    print(json.dumps(offered(tensorrt_bindings)))
