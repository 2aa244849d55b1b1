# Sourced by the scripts beside it, with $benches naming this folder. Installs and builds what is not given:
# PYTHON names an interpreter that has requirements.txt installed, RAWFLOW a binary that is already built.

if [ -z "${PYTHON:-}" ]; then
    PYTHON=$("$benches/../.ci/venv" "$benches")/bin/python
fi

if [ -z "${RAWFLOW:-}" ]; then
    target=${CARGO_TARGET_DIR:-$benches/../target}
    case $target in /*) ;; *) target=$PWD/$target ;; esac
    (cd "$benches/.." && CARGO_TARGET_DIR=$target cargo build --release --locked)
    RAWFLOW=$target/release/rawflow
fi

export RAWFLOW PYTHONPATH="$benches"
