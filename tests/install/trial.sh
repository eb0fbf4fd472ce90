#!/usr/bin/env bash
# Installs jaxsweep outside the checkout, with the newest dependencies, and uses it.
# By default: from a wheel and from a git URL, on Python 3.11 and 3.12, with the main job and every example.
# With --quick: the wheel alone, on Python 3.12 if there is one, with the main job at smoke scale.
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
    exit
fi
for version in 3.11 3.12; do
    for source in "$wheel" "git+file://$root"; do
        echo "== Python $version, from $source"
        install "$(find_python $version)" --compile-bytecode "$source" scikit-learn
        env/bin/python -m jaxsweep +experiment=linear_gaussian scale="${SCALE:-laptop}"
        for example in examples/*.py; do env/bin/python "$example"; done
        env/bin/python -m jaxsweep --config-dir examples/my_project +experiment=ridge
    done
done
