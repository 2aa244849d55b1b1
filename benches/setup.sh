# Sourced by the scripts beside it, with $benches naming this folder. Installs and builds what is not given:
# PYTHON names an interpreter that has requirements.txt installed, RAWFLOW a binary that is already built.

if [ -z "${PYTHON:-}" ]; then
    venv=${XDG_CACHE_HOME:-$HOME/.cache}/rawflow/bench-venv
    PYTHON=$venv/bin/python
    if ! cmp -s "$benches/requirements.txt" "$venv/requirements.txt"; then
        python3 -m venv --clear "$venv"
        "$PYTHON" -m pip install --quiet --requirement "$benches/requirements.txt" >&2
        cp "$benches/requirements.txt" "$venv/requirements.txt"
    fi
fi

if [ -z "${RAWFLOW:-}" ]; then
    target=${CARGO_TARGET_DIR:-$benches/../target}
    case $target in /*) ;; *) target=$PWD/$target ;; esac
    (cd "$benches/.." && CARGO_TARGET_DIR=$target cargo build --release --locked)
    RAWFLOW=$target/release/rawflow
fi

export RAWFLOW PYTHONPATH="$benches"
