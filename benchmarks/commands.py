"""Whole processes, from start to exit, on a tiny, a medium and a large generated graph.

    python benchmarks/commands.py

Each size starts with empty caches, so its first `fit` compiles the kernels. The large graph's
phases are cut short, which leaves the costs that grow with the graph.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

SHORT = [f"--{phase}.steps=50" for phase in ("pretrain", "m_step", "e_step")] + ["--em.rounds=1"]
SIZES = {
    "tiny": ("generated:demo", []),
    "medium": ("generated:arxiv", []),
    "large": ("generated:products,nodes=1200000", SHORT),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    for size in parser.parse_args().sizes:
        source, budget = SIZES[size]
        training = ["--data.source=store", *budget]
        commands = {
            "fit --help": ["fit", "--help"],
            "prepare": ["prepare", f"--source={source}", "--out=store"],
            "fit, first call": ["fit", *training, "--run_dir=run"],
            "fit": ["fit", *training, "--run_dir=again"],
            "predict": ["predict", "--run_dir=run", "--out=labels.csv"],
            "compare, one seed": ["compare", *training, "--seeds=1"],
        }
        if size != "tiny":
            del commands["fit --help"], commands["fit"]
        with tempfile.TemporaryDirectory() as folder:
            fresh = os.environ | {"XDG_CACHE_HOME": folder, "NUMBA_CACHE_DIR": folder}
            for title, arguments in commands.items():
                started = time.perf_counter()
                command = [sys.executable, "-m", "gmnn_scale", *arguments]
                subprocess.run(command, cwd=folder, env=fresh, check=True, capture_output=True)
                print(f"{source}, {title}: {time.perf_counter() - started:.1f} s", flush=True)


if __name__ == "__main__":
    main()
