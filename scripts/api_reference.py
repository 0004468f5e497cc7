"""Write docs/api.md from the packages' public names and their docstrings.

python scripts/api_reference.py > docs/api.md
"""

import inspect
from importlib import import_module
from typing import Any

PACKAGES = ["midilm", "dsmr", "audio_moe_adapter", "moe_core"]

# What `load` and its methods return. The other classes follow transformers' or torch's conventions.
WITH_METHODS = ("Composer", "Song", "Pianist", "Performance", "Listener", "LayeredKVMemory")

OPENING = """# API reference

Each package's public names. `help()` gives the whole of a docstring, and the page for each task has examples.
A mistake in what you give raises `InputError`, a `ValueError` whose message names the cause. `STARTER` is the shipped
model's folder."""


def call(name: str, function: Any) -> str:
    signature = inspect.signature(function)
    parameters = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    return f"{name}{inspect.Signature(parameters)}"


def entry(name: str, thing: Any) -> str:
    is_called = not inspect.isclass(thing) or thing.__module__.startswith("moe_core") or name.endswith("Adapter")
    summary = (inspect.getdoc(getattr(thing, "func", thing)) or "").partition("\n\n")[0]
    return f"- `{call(name, thing) if is_called and callable(thing) else name}`: {' '.join(summary.split())}"


def members(kind: type) -> list[str]:
    """Those that are documented, which leaves out what only the package itself calls."""
    found = inspect.getmembers(kind, lambda each: inspect.isfunction(each) or isinstance(each, property))
    return [f"  {entry(f'.{name}', each)}" for name, each in found if name[0] != "_" and inspect.getdoc(each)]


def reference() -> str:
    lines = [OPENING]
    for package in map(import_module, PACKAGES):
        lines += ["", f"## {package.__name__}", ""]
        for name in sorted(
            set(package.__all__) - {"STARTER", "InputError"}, key=lambda name: (name[0].isupper(), name)
        ):
            thing = getattr(package, name)
            lines += [entry(name, thing), *(members(thing) if name in WITH_METHODS else [])]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(reference(), end="")
