#!/usr/bin/env bash
# Installs jaxsweep outside the checkout, with the newest dependencies, and uses it.
# By default: from a wheel and from a git URL, on Python 3.11 and 3.12, with the main job and every example.
# With --quick: the wheel alone, on Python 3.12 if there is one, with the main job at smoke scale.
# With --newest PYTHON: all tests on that Python.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
uv build --quiet --out-dir dist "$root"
wheel=$(echo "$work"/dist/*.whl)
cp -r "$root/examples" .

find_python() {
    local found
    found=$(uv python find --system "$1" 2> /dev/null || PYENV_VERSION=$1 pyenv which python 2> /dev/null) && echo "$found"
}

install() {
    rm -rf env outputs
    uv venv --quiet --python "$1" env
    uv pip install --quiet --python env "${@:2}"
}

if [ "${1:-}" = --quick ]; then
    install "$(find_python 3.12 || find_python 3.11)" "$wheel"
    env/bin/python -m jaxsweep +experiment=linear_gaussian scale=smoke
    env/bin/python -m jaxsweep --info plugins | grep JaxsweepLauncher
    exit
fi
if [ "${1:-}" = --newest ]; then
    install "$2" --compile-bytecode --editable "$root[search,slurm,xarray,tensorboard,wandb,mlflow]" --group "$root/pyproject.toml:dev"
    env/bin/python -c 'import jax, sys; print(sys.version, "with JAX", jax.__version__)'
    cd "$root" && "$work/env/bin/python" -m pytest "${@:3}"
    exit
fi
for version in 3.11 3.12; do
    for source in "$wheel" "git+file://$root"; do
        echo "== Python $version, from $source"
        install "$(find_python $version)" --compile-bytecode "$source" scikit-learn equinox
        env/bin/python -m jaxsweep +experiment=linear_gaussian scale="${SCALE:-laptop}"
        for example in examples/*.py; do env/bin/python "$example"; done
        env/bin/python examples/hydra_app/train.py -m hydra/launcher=jaxsweep lr=1e-3,1e-2 seed=0,1
        env/bin/python -m jaxsweep --config-dir examples/my_project +experiment=ridge
    done
done
