"""Every check and build. Plain `nox` runs the checks and all tests on this Python, with the newest libraries."""

import os
import shutil
import sys
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

import nox

PACKAGES = ["moe-core", "midilm", "dsmr", "audio-moe-adapter"]
MODELS = PACKAGES[1:]
PYTHONS = ["3.11", "3.12", "3.13"]
CONSTRAINTS = {"newest": "constraints.txt", "oldest": "constraints-oldest.txt"}
THIS_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"

nox.options.default_venv_backend = "venv"
nox.options.reuse_venv = "yes"
nox.options.error_on_missing_interpreters = True
nox.options.sessions = ["lint", "imports", "build", "check", "unpinned"]

built: dict[tuple[str, str], Path] = {}


def install_tools(session: nox.Session, *requirements: str, libraries: str = "newest") -> None:
    session.install("--constraint", CONSTRAINTS[libraries], *requirements)


def distributions(session: nox.Session, package: str) -> Path:
    """A folder with the package's sdist, and the wheel built from that. Each is built once in a run of nox."""
    python = session.python if isinstance(session.python, str) else THIS_PYTHON
    if (package, python) not in built:
        folder = Path("dist") / python / package
        shutil.rmtree(folder, ignore_errors=True)
        install_tools(session, "build")
        session.run("python", "-m", "build", "--outdir", str(folder), f"packages/{package}", silent=True)
        built[package, python] = folder
    return built[package, python]


def install_packages(session: nox.Session, packages: list[str], *others: str, libraries: str = "newest") -> None:
    """Install from the wheels, as users do, and with moe-core in the same command so that pip never looks it up."""
    wheels = {name: next(distributions(session, name).glob("*.whl")) for name in ["moe-core", *packages]}
    wanted = [f"{wheel}[all]" if name in packages else str(wheel) for name, wheel in wheels.items()]
    session.run("python", "-m", "pip", "uninstall", "--quiet", "--yes", *PACKAGES, silent=True)
    install_tools(session, *wanted, *others, libraries=libraries)


@nox.session
def lint(session: nox.Session) -> None:
    """Ruff on all code, and actionlint on the workflows. Outside CI, actionlint may be missing."""
    install_tools(session, "ruff")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    if shutil.which("actionlint") or os.environ.get("CI"):
        session.run("actionlint", *map(str, Path(".github/workflows").glob("*.yml")), external=True)


@nox.session
def imports(session: nox.Session) -> None:
    """The import rules in pyproject.toml."""
    install_tools(session, "import-linter")
    sources = os.pathsep.join(f"packages/{package}/src" for package in PACKAGES)
    session.run("lint-imports", "--no-cache", env={"PYTHONPATH": sources})


@nox.session
def check(session: nox.Session) -> None:
    """Mypy on the source, and every test, in one environment."""
    groups = nox.project.dependency_groups(nox.project.load_toml(), *(f"test-{package}" for package in PACKAGES))
    install_packages(session, MODELS, "mypy", "pytest-xdist", *groups)
    session.run("mypy")

    # The kernels are tested on all threads. The other tests are small, and end sooner side by side on one each.
    session.run("pytest", *(session.posargs or ["packages/moe-core"]))
    if not session.posargs:
        spread = "--numprocesses=logical", "--maxprocesses=4", "--dist=loadfile"
        session.run("pytest", "--ignore=packages/moe-core", *spread, env={"OMP_NUM_THREADS": "1"})


@nox.session
def types(session: nox.Session) -> None:
    """Mypy on the source."""
    install_packages(session, MODELS, "mypy")
    session.run("mypy")


@nox.session
def build(session: nox.Session) -> None:
    """Every package's sdist and wheel, in dist/."""
    for package in PACKAGES:
        session.log(f"Built {distributions(session, package)}")


@nox.session(python=PYTHONS)
@nox.parametrize("package", PACKAGES)
@nox.parametrize("libraries", list(CONSTRAINTS))
def tests(session: nox.Session, package: str, libraries: str) -> None:
    """One package's tests, with only what it declares installed."""
    tools = nox.project.dependency_groups(nox.project.load_toml(), f"test-{package}")
    install_packages(session, [package], *tools, libraries=libraries)
    session.run("pytest", f"packages/{package}/tests", *session.posargs)


@nox.session(python=PYTHONS)
@nox.parametrize("libraries", list(CONSTRAINTS))
def across(session: nox.Session, libraries: str) -> None:
    """What crosses packages: the manual, mishaps in training, several processes, the Hub and stored formats."""
    install_packages(session, MODELS, "pytest", libraries=libraries)
    session.run("pytest", "tests", *session.posargs)


@nox.session
@nox.parametrize("package", MODELS)
def alone(session: nox.Session, package: str) -> None:
    """A model with moe-core and no extras does its job, installed in each way. The git route takes the last commit."""
    commit = str(session.run("git", "rev-parse", "HEAD", external=True, silent=True)).strip()
    names, repository = ["moe-core", package], f"git+{Path.cwd().as_uri()}@{commit}"
    sdists = [str(next(distributions(session, name).glob("*.tar.gz"))) for name in names]
    routes = [
        ([str(next(distributions(session, name).glob("*.whl"))) for name in names], {}),
        (sdists, {}),
        ([f"{repository}#subdirectory=packages/{name}" for name in names], {}),
        (sdists, {"CC": "no-compiler", "CXX": "no-compiler", "MOE_CORE_REQUIRE": None}),
    ]
    for requirements, variables in routes:
        session.run("python", "-m", "pip", "uninstall", "--quiet", "--yes", *PACKAGES, silent=True)
        session.install("--constraint", CONSTRAINTS["newest"], *requirements, env=variables)

        job = Path("tests/main_job.py").resolve()
        with TemporaryDirectory() as folder, session.chdir(folder):
            session.run("python", "-I", str(job), package, "reference" if variables else "compiled")


@nox.session
def unpinned(session: nox.Session) -> None:
    """Run each model's main job outside the checkout, with the newest libraries that pip resolves for pinned torch."""
    wheels = [str(next(distributions(session, package).glob("*.whl"))) for package in PACKAGES]
    constraints = Path(CONSTRAINTS["newest"]).read_text().splitlines()
    torch_requirement = next(line for line in constraints if line.startswith("torch=="))

    # The eager upgrade gives a reused environment the versions that a new one would get.
    session.run("python", "-m", "pip", "uninstall", "--quiet", "--yes", *PACKAGES, silent=True)
    session.install("--upgrade", "--upgrade-strategy=eager", "--no-compile", torch_requirement, *wheels)
    session.run("python", "-m", "pip", "freeze")

    script = Path("tests/main_job.py").resolve()
    for package in MODELS:
        with TemporaryDirectory() as working_directory, session.chdir(working_directory):
            session.run("python", "-I", str(script), package, "compiled", env={"PYTHONPATH": None})


@nox.session
def sanitize(session: nox.Session) -> None:
    """The CPU kernels' tests under AddressSanitizer, which needs GCC on Linux."""
    flags = {"CXXFLAGS": "-fsanitize=address -fno-omit-frame-pointer -g", "CUDACXX": "none", "MOE_CORE_REQUIRE": "cpu"}
    wanted = "packages/moe-core[decoding]", *nox.project.dependency_groups(nox.project.load_toml(), "test")
    session.install("--constraint", CONSTRAINTS["newest"], *wanted, env=flags)

    # Python was not built with the sanitizer, which must come first, and find the C++ library for its exceptions.
    asked = ["g++", "-print-file-name=libasan.so"], ["g++", "-print-file-name=libstdc++.so"]
    libraries = " ".join(str(session.run(*each, external=True, silent=True)).strip() for each in asked)
    names = "arguments", "decoding", "experts", "extension", "int8", "kernels", "memory"
    variables = {"LD_PRELOAD": libraries, "ASAN_OPTIONS": "detect_leaks=0", "MOE_CORE_REQUIRE": "cpu"}
    session.run(
        "pytest", "--capture=sys", *(f"packages/moe-core/tests/test_{each}.py" for each in names), env=variables
    )


@nox.session
def bench(session: nox.Session) -> None:
    """Every model's speed against its peers. Run it on an idle machine."""
    peers = nox.project.dependency_groups(nox.project.load_toml(), "bench")
    install_packages(session, MODELS, *peers, *["liger-kernel"] * bool(shutil.which("nvidia-smi")))
    session.run("python", "benchmarks/speed.py", *session.posargs)


@nox.session
def release(session: nox.Session) -> None:
    """Put in dist/release what a tag such as midilm-v0.1.0 publishes."""
    package, _, version = session.posargs[0].rpartition("-v")
    declared = tomllib.loads(Path(f"packages/{package}/pyproject.toml").read_text())["project"]["version"]
    if version != declared:
        session.error(f"The tag says {version}, but {package} is at {declared}.")

    # A compiled wheel from this machine would not suit others, so the release workflow builds those of moe-core.
    ignored = shutil.ignore_patterns("*-linux_*.whl")
    shutil.rmtree("dist/release", ignore_errors=True)
    shutil.copytree(distributions(session, package), "dist/release", ignore=ignored)
