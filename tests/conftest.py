import multiprocessing

import pytest
from subjects import PACKAGES, Subject


@pytest.fixture(scope="session", params=PACKAGES)
def subject(request, tmp_path_factory):
    return Subject.made_in(tmp_path_factory.mktemp(request.param), request.param)


@pytest.fixture(scope="session")
def start():
    """A function that starts another in a process of its own, in which the packages are imported already."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["midilm", "dsmr", "audio_moe_adapter"])

    def start_(work, *arguments, **options):
        process = context.Process(target=work, args=arguments, kwargs=options)
        process.start()
        return process

    return start_
