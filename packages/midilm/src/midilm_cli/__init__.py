"""The `midilm` command. The library takes seconds to import, so each command imports it only when it runs."""

from midilm_cli.editing import accompany, continue_, infill
from midilm_cli.generate import generate
from midilm_cli.judging import analyze, compare, evaluate, listen, mos
from midilm_cli.library import convert, describe, instruments, prepare, train
from midilm_cli.listening import render, studio
from moe_core_cli.publishing import push_command
from moe_core_cli.running import run


def main() -> None:
    purpose = "Describe music in words and get editable multi-track MIDI, then rework it."
    run(
        "midilm",
        purpose,
        generate,
        continue_,
        accompany,
        infill,
        render,
        studio,
        describe,
        prepare,
        train,
        push_command("midilm"),
        evaluate,
        analyze,
        compare,
        listen,
        mos,
        convert,
        instruments,
    )
