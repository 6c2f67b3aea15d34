"""Installs a wheel, and from a git URL, into clean environments, and runs them from another folder.

Each extra is tried alone: its job must be refused with the install command before, and must run after.
Arguments choose the extras. `cuda` and `tpu` are several GB, so they are tried only when named.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]

MAIN_JOB = """
import importlib.resources, numpy as np, ir, lower
assert all((importlib.resources.files(package) / "py.typed").is_file() for package in ("ir", "lower"))
assert "site-packages" in ir.__file__ and "site-packages" in lower.__file__
graph = ir.trace(lambda x: x @ ir.ops.parameter("w", np.full((100, 1), 2**40)), ir.i64["n", 100])
ir.save(graph, "model.ir"), np.save("x.npy", np.ones((1, 100), np.int64))
lower.export(graph, "model.lowered")
"""

NETWORK = """{nn_model_id: net, inputs: [{input_id: x}], layers: [], forward: [
  {name: x, op: placeholder, target: x}, {name: y, op: call_function, target: tanh, args: [x]},
  {name: output, op: output, target: output, args: [y]}]}"""
ON_DEVICE = "import ir, lower; assert lower.compile(ir.trace(lambda x: x + 1, ir.i32), device='cpu')(1) == 2"
TABLE = "t = ir.named_tuple_type({'id': ir.i64['n']}); value = {'id': np.arange(3)}"

JOBS = {
    "onnx": """
import lower
load = lower.onnx.load
import onnx.parser
model = load(onnx.parser.parse_model('<opset_import: ["": 18]> g (float[1] x) => (float[1] y) { y = Neg(x) }'))
assert model([2.0])["y"].tolist() == [-2]
""",
    "onnxruntime": """
import lower
load = lower.onnx.load
import onnx.parser
from lower.cli import main
text = '<ir_version: 10, opset_import: ["": 18]> g (float[1] x) => (float[1] y) { y = Neg(x) }'
onnx.save(onnx.parser.parse_model(text), "model.onnx")
assert main(["compare", "model.onnx", "--against", "onnxruntime"]) == 0
""",
    "sciml": f"""
import pathlib, numpy as np, lower
pathlib.Path("net.yaml").write_text({NETWORK!r})
np.testing.assert_allclose(np.ravel(lower.sciml.load("net.yaml")(np.ones(1))), np.tanh(1))
""",
    "sympy": "import lower; assert lower.sciml.SympyBackend().asarray([1]).dtype == object",
    "tables": f"""
import numpy as np, ir
{TABLE}
ir.write_table(value, "t.parquet")
assert ir.read_table("t.parquet", t)["id"].tolist() == [0, 1, 2]
""",
    "frames": f"""
import numpy as np, ir
{TABLE}
assert [len(ir.to_frame(value, kind)) for kind in ("pandas", "polars", "arrow")] == [3] * 3
""",
    "torch": """
import importlib.util, numpy as np, lower
if not importlib.util.find_spec("torch"):
    lower.sciml.from_torch(None)
import torch
module = torch.nn.Sequential(torch.nn.Linear(2, 1))
np.testing.assert_allclose(np.ravel(lower.sciml.from_torch(module)(np.ones(2))), module(torch.ones(2)).item(), 1e-5)
""",
    "cuda": ON_DEVICE,
    "tpu": ON_DEVICE,
}
DEVICES = ("cuda", "tpu")
PINS = {"torch": ["torch==2.13.0"]}


def run(*command, folder, check=True):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment |= {"JAX_PLATFORMS": "cpu", "LOWER_CACHE_DIR": str(folder / "cache")}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if check and done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done


def check(requirement, extras, folder):
    """`requirement` has a place for the extra."""
    folder.mkdir()
    venv.create(folder / "env", with_pip=True)
    python, pip = folder / "env/bin/python", [folder / "env/bin/python", "-m", "pip"]

    def installed():
        return {line.partition("==")[0] for line in run(*pip, "list", "--format=freeze", folder=folder).stdout.split()}

    run(*pip, "install", requirement.format(""), folder=folder)
    run(python, "-c", MAIN_JOB, folder=folder)
    print(run(python, shutil.copy(ROOT / "examples/demo.py", folder), folder=folder).stdout.splitlines()[0])
    base = installed()
    for extra in ["", *extras]:
        if extra:
            before = run(python, "-c", JOBS[extra], folder=folder, check=False).stderr
            assert extra in DEVICES or ("UnsupportedError" in before and "pip install '.[" in before), (extra, before)
            run(*pip, "install", "--no-compile", requirement.format(f"[{extra}]"), *PINS.get(extra, []), folder=folder)
            run(python, "-c", JOBS[extra], folder=folder)
        for model in "model.ir", "model.lowered":
            assert str(100 << 40) in run(folder / "env/bin/lower", "run", model, "x.npy", folder=folder).stdout
        if added := installed() - base:
            run(*pip, "uninstall", "-y", *added, folder=folder)
        print(f"{folder.name}, {extra or 'no extra'}: ok", flush=True)


def main():
    extras = sys.argv[1:] or [extra for extra in JOBS if extra not in DEVICES]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source = folder / "source"
        for package in "ir", "lower":
            shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("__pycache__"))
        for file in "pyproject.toml", "README.md", ".gitignore":
            shutil.copy(ROOT / file, source)
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
        for arguments in ["init"], ["add", "."], ["commit", "-m", "The working tree"]:
            run(*git, *arguments, folder=source)
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", source, folder=folder)
        check(f"{next(folder.glob('*.whl'))}{{}}", extras, folder / "wheel")
        check(f"lower-jax{{}} @ git+file://localhost{source.as_posix()}", extras, folder / "git")


if __name__ == "__main__":
    main()
