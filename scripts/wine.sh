#!/usr/bin/env bash
# Run simstudy on a Windows Python, under Debian 12's Wine 8, inside a private network namespace that
# has only `lo`. Needs root, micromamba, uv and:
#   apt-get install --no-install-recommends wine wine64 binutils iproute2
#   wine.sh check            set up, run wine_checks.py and stop; this is what CI calls
#   wine.sh setup | stop | python ARGUMENT...
# All state lives in $WINE_TEST_DIR. The last commit is what is installed.
set -euo pipefail
source=$(cd "$(dirname "$0")/.." && pwd)
D=${WINE_TEST_DIR:-${TMPDIR:-/tmp}/simstudy-wine}
NS=wine-$(printf %s "$D" | cksum | cut -d' ' -f1)
UV=${UV:-uv}
HOST_PYTHON=${HOST_PYTHON:-$source/.venv/bin/python}

inside() {
  [ -e "/run/netns/$NS" ] || { ip netns add "$NS"; ip -n "$NS" link set lo up; }
  # ucrtbase=n,b prefers Microsoft's C runtime, which conda-forge ships beside python.exe.
  # With OpenBLAS's Haswell kernel, a plain NumPy matrix product faults or hangs under Wine.
  OPENBLAS_CORETYPE=Sandybridge WINEPREFIX=$D/prefix WINEDEBUG=-all HOME=$D/home LC_ALL=C.UTF-8 \
    WINEDLLOVERRIDES="mscoree=;mshtml=;winedbg.exe=;ucrtbase=n,b" ip netns exec "$NS" "$@"
}

setup() {
  rm -rf "$D"/{src,dist}; mkdir -p "$D"/{home,src}; export UV_CACHE_DIR=${UV_CACHE_DIR:-$D/uv}
  # 3.13 or later: before it, distributed.metrics spins on Wine's clock, which is finer than Windows'.
  [ -e "$D/py/python.exe" ] || MAMBA_ROOT_PREFIX=${MAMBA_ROOT_PREFIX:-$D/mamba} CONDA_OVERRIDE_WIN=10 \
    micromamba create -y -q -p "$D/py" --platform win-64 -c conda-forge python=3.13
  rm -f "$D/py/DLLs/_wmi.pyd"  # It calls propsys.VariantToString, which Wine 8 lacks.
  git -C "$source" archive HEAD | tar -x -C "$D/src"
  "$UV" build -q --wheel --python "$HOST_PYTHON" -o "$D/dist" "$D/src"
  "$UV" pip install -q --python "$HOST_PYTHON" --target "$D/py/Lib/site-packages" \
    --python-platform x86_64-pc-windows-msvc --python-version 3.13 --only-binary :all: \
    --reinstall-package simstudy "$D"/dist/*.whl
  local forwarder=$D/prefix/drive_c/windows/system32/bcryptprimitives.dll
  [ ! -e "$forwarder" ] || return 0
  inside wineboot -i </dev/null; inside wine winecfg -v win10 </dev/null
  # Rust extensions import ProcessPrng, which Wine 8 lacks: forward it to RtlGenRandom.
  printf 'LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >"$D/b.def"
  ld -m i386pep --shared -e 0 -o "$forwarder" "$D/b.def"
}

# Every file that Python opens is a round trip to wineserver, so a busy machine slows it tenfold.
# This limit is only for a hang; it ends all the processes, since any of them holds the pipe open.
python() {
  { inside timeout 45m wine "$D/py/python.exe" "$@" </dev/null 2>&1 || failed $?; } | cat
}
failed() {
  if [ "$1" = 124 ]; then echo "Not finished after 45 minutes."; inside wineserver -k; fi
  return "$1"
}
stop() { inside wineserver -k || true; inside wineserver -w; ip netns del "$NS"; }

check() {
  unset PYTHONDONTWRITEBYTECODE
  trap stop EXIT
  setup
  rm -rf "$D/work"; mkdir "$D/work"; cd "$D/work"
  "$HOST_PYTHON" "$source/scripts/wine_checks.py" prepare
  python "$source/scripts/wine_checks.py" "$@"
}

case ${1:-} in
setup | stop | python | check) "$@" ;;
*) sed -n '2,7s/^# \?//p' "$0" >&2; exit 2 ;;
esac
