"""Prints docs/api.md from the docstrings; `make docs` saves it."""

import inspect
import textwrap
from annotationlib import Format

import bhpop


def signature(function):
    plain = inspect.signature(function, annotation_format=Format.FORWARDREF)
    arguments = [
        p.replace(annotation=p.empty) for p in plain.parameters.values() if p.name != "self"
    ]
    arguments = [p.replace(default=...) if " at 0x" in repr(p.default) else p for p in arguments]
    return str(inspect.Signature(arguments)).replace("Ellipsis", "...")


def methods(kind):
    for name, member in inspect.getmembers(kind, inspect.isfunction):
        if not name.startswith("_"):
            purpose = " ".join((inspect.getdoc(member) or "").partition("\n\n")[0].split())
            yield f"- `{name}{signature(member)}` {purpose}".rstrip()


def contents(module):
    for name, member in vars(module).items():
        if isinstance(member, bhpop.Component):
            texts = (inspect.getdoc(factor.formula.function) for factor in member.factors)
            yield f"- `{name}({', '.join(member.parameters)})` {' '.join(texts)}"
        elif inspect.isfunction(member):
            yield f"- `{name}{signature(member)}` {inspect.getdoc(member)}"


def entry(name):
    member = getattr(bhpop, name)
    if inspect.ismodule(member):
        return "\n\n".join([f"## {name}", member.__doc__.strip(), "\n".join(contents(member))])
    made_by_user = not inspect.isclass(member) or not hasattr(member, "save")
    call = name + (signature(member) if made_by_user and name != "BhpopError" else "")
    text = inspect.cleandoc(member.__doc__ or "")
    body = "" if text.startswith(f"{name}(") else text
    block = "\n".join(textwrap.wrap(call, 96, subsequent_indent="    "))
    quoted = f"```text\n{block}\n\n{body}".rstrip() + "\n```" if made_by_user else body
    listed = "\n".join(methods(member)) if inspect.isclass(member) else ""
    return "\n\n".join(filter(None, [f"## {name}", quoted, listed]))


def reference():
    head = "# API reference\n\nEvery public name of `bhpop`, from its docstring."
    return "\n\n".join([head, *map(entry, sorted(bhpop.__all__, key=str.lower))]) + "\n"


if __name__ == "__main__":
    print(reference(), end="")
