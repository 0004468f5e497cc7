"""The `audio-moe` command. The library takes seconds to import, so each command imports it only when it runs."""

from audio_moe_adapter_cli.asking import ask, demo
from audio_moe_adapter_cli.learning import analyze, compare, evaluate, train
from moe_core_cli.publishing import push_command
from moe_core_cli.running import run


def main() -> None:
    purpose = "Ask a language model about recordings, and teach it your own."
    run("audio-moe", purpose, ask, demo, train, push_command("audio_moe_adapter"), evaluate, analyze, compare)
