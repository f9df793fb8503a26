import shutil
import subprocess
import sys
import tarfile
import zipfile

from tests.support import ROOT


def build(kind, source, out):
    script = f"from setuptools import build_meta; build_meta.build_{kind}({str(out)!r})"
    subprocess.run([sys.executable, "-c", script], cwd=source, check=True)
    (built,) = out.iterdir()
    return built


def test_a_wheel_built_from_the_sdist_holds_the_code_the_presets_and_the_templates(tmp_path):
    checkout, ignored = tmp_path / "checkout", shutil.ignore_patterns("__pycache__")
    for name in "gmnn_scale", "configs":
        shutil.copytree(ROOT / name, checkout / name, symlinks=True, ignore=ignored)
    for name in "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, checkout)
    expected = {
        path.relative_to(checkout).as_posix().replace("configs/", "gmnn_scale/presets/")
        for path in checkout.glob("*/**/*.*")
    }
    assert "gmnn_scale/presets/paper/cora.yaml" in expected
    with tarfile.open(build("sdist", checkout, tmp_path / "sdist")) as sdist:
        sdist.extractall(tmp_path / "unpacked", filter="data")
    (unpacked,) = (tmp_path / "unpacked").iterdir()
    with zipfile.ZipFile(build("wheel", unpacked, tmp_path / "wheel")) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
