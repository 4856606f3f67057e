import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import bayesband as bb

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_importing_is_light_and_changes_no_setting():
    program = """
import sys, bayesband as bb
print("jax" in sys.modules)
import jax
before = dict(jax.config.values)
[getattr(bb, name) for name in bb.__all__ if name not in ("advise", "Advice", "LiveExperiment")]
print([name for name in before if jax.config.values[name] != before[name]])
print([name for name in ("arviz", "matplotlib", "pandas") if name in sys.modules])
print(jax._src.xla_bridge.backends_are_initialized())
"""
    assert run(sys.executable, "-c", program, cwd=ROOT).split() == ["False", "[]", "[]", "False"]


def test_a_plain_study_waits_for_no_library_but_jax():
    program = """
import sys, bayesband as bb
bb.BayesUCB(bb.BetaBernoulli()), bb.envs.Bernoulli([0.1, 0.2]), bb.simulate
print([name for name in ("numpyro", "scipy.special", "pandas") if name in sys.modules])
"""
    assert run(sys.executable, "-c", program, cwd=ROOT) == "[]\n"


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME names the folder on Linux")
@pytest.mark.headline
def test_the_command_keeps_its_compiled_code_and_says_nothing_of_it(tmp_path):
    command = [sys.executable, "-m", "bayesband", "compare", "--means", "0.1", "0.2"]
    clean = {name: os.environ[name] for name in os.environ if not name.startswith(("JAX", "TF_"))}
    options = {"env": clean | {"XDG_CACHE_HOME": str(tmp_path)}, "capture_output": True}
    first, second = (subprocess.run([*command, "--policies", "UCB1"], **options) for _ in range(2))
    assert list(tmp_path.glob("bayesband/*/*play_chunk*"))
    assert b"ucb1" in first.stdout
    assert (second.stdout, second.stderr) == (first.stdout, b"")


def test_advice_imports_no_jax(tmp_path):
    (tmp_path / "log.csv").write_text("arm,reward\na,1\nb,0\n")
    program = """
import sys, bayesband.cli
bayesband.cli.main("advise log.csv --control a --plot arms.png".split())
print("jax" in sys.modules)
"""
    assert run(sys.executable, "-c", program, cwd=tmp_path).endswith("arms.png\nFalse\n")


@pytest.mark.parametrize("parent", ["bayesband", "bayesband.analysis"])
def test_offline_and_bounds_import_as_modules(parent):
    assert importlib.import_module(f"{parent}.offline").ips is bb.offline.ips
    assert importlib.import_module(f"{parent}.bounds").ucb1 is bb.bounds.ucb1


def test_numpyro_stays_whole_when_arviz_has_loaded_it_lazily():
    program = """
import importlib.util, sys
spec = importlib.util.find_spec("numpyro")
spec.loader = importlib.util.LazyLoader(spec.loader)
sys.modules["numpyro"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["numpyro"])
from bayesband import GammaPoisson, NUTS
import numpyro
print(*numpyro.handlers.trace(numpyro.handlers.seed(numpyro.factor, 0)).get_trace("site", 0.0))
"""
    assert run(sys.executable, "-c", program, cwd=ROOT).split() == ["site"]


@pytest.mark.headline
def test_one_seed_gives_one_result_whatever_the_hash_seed():
    command = "-m bayesband compare --means 0.3 0.4 0.5 --policies softmax --runs 2 --horizon 50"
    first, second = (
        run(sys.executable, *command.split(), cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert "softmax" in first
    assert first == second


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda p: p.name
)
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)), {})
    printed = capsys.readouterr().out
    assert printed
    assert "nan" not in printed.lower().split()


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_command_runs_when_installed_elsewhere(source, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "env")
    scripts, package = tmp_path / "env" / "bin", f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(scripts / "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    run(scripts / "pip", "install", package)
    table = run(scripts / "bayesband", "compare", "--means", "0.1", "0.2", cwd=tmp_path)
    assert "bayes-ucb" in table
