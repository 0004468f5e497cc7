"""The `dsmr` command. The library takes seconds to import, so each command imports it only when it runs."""

import logging

from dsmr_cli.learning import compare, evaluate, plan, prepare, train
from dsmr_cli.playing import continue_, generate, live
from moe_core_cli.publishing import push_command
from moe_core_cli.running import run


def main() -> None:
    log = logging.getLogger("dsmr")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)

    purpose = "A piano model that remembers a whole performance, continues it, and plays along live."
    run("dsmr", purpose, generate, continue_, live, plan, prepare, train, push_command("dsmr"), evaluate, compare)
