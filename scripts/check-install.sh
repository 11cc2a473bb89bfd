#!/usr/bin/env bash
# Install simstudy in a clean environment outside the checkout, first from a wheel and then from
# this repository's git URL, and use it there with the installation read-only.
set -euo pipefail
source=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'chmod -R u+w "$scratch"; rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv env
pip=(env/bin/python -m pip --quiet --disable-pip-version-check)
git clone --quiet "$source" clone
"${pip[@]}" wheel --no-deps --wheel-dir dist ./clone
rm -rf clone

# Root writes to read-only folders unless it gives up that power.
unprivileged=()
if [ "$(id -u)" = 0 ]; then unprivileged=(setpriv --bounding-set=-dac_override --inh-caps=-dac_override); fi

use() (
  mkdir "$1" "$1-home" && chmod -R a-w env "$1-home" && cd "$1"
  simstudy() { HOME="$scratch/$name-home" ${unprivileged[@]+"${unprivileged[@]}"} ../env/bin/simstudy "$@" >/dev/null; }
  name=$1
  simstudy run consistency --replications 100
  simstudy run subscores --replications 5
  simstudy run ttest --workers 1
  simstudy new mine
  simstudy run mine.toml --replications 1000
  simstudy example
  simstudy fit screener.csv --group sex --id id --model grm --out fit
  simstudy consistency screener.csv --id id --cut 14 --group sex --out screener
  simstudy subscores programme.csv --subscales programme_map.csv --out programme
  for page in results/{consistency,subscores,mine} screener programme; do test -s "$page/report.html"; done
  chmod -R u+w ../env
  echo "simstudy works when installed from $1."
)

"${pip[@]}" install dist/*.whl
use wheel

# The manual's examples, away from the checkout so that only the wheel can be imported.
mkdir -p manual/tests
cp -R "$source/README.md" "$source/docs" manual
cp "$source"/tests/{conftest,support,test_manual}.py manual/tests
"${pip[@]}" install pytest pytest-xdist hypothesis statsmodels
(cd manual && ../env/bin/python -m pytest --quiet --numprocesses 2 -k test_examples)

# An archive rebuilds its own environment, by the commands in its README, with the original gone.
# PIP_NO_COMPILE=0 is how pip is told to skip compiling, which takes most of the time.
(cd wheel && ../env/bin/simstudy archive results/mine ../mine.zip && cd .. && rm -rf wheel)
env/bin/python -m zipfile --extract mine.zip unpacked
awk '/^```/ { if (inside) exit; inside = 1; next } inside' unpacked/README.md >steps.sh
(cd unpacked && PATH="$scratch/env/bin:$PATH" PIP_QUIET=1 PIP_NO_COMPILE=0 bash -e ../steps.sh)

"${pip[@]}" install --force-reinstall --no-deps "git+file://$source"
use git
