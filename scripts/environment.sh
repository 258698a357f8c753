# Sourced by the other scripts. `set_up FOLDER [pip arguments]` makes a virtual environment with
# xplain in it, and puts it first on the PATH. PYTHON picks the interpreter.

set_up() {
    local folder=$1 python=${PYTHON:-python3}
    shift
    if [ ! -x "$folder/bin/python" ]; then
        if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))'; then
            echo "xplain needs Python 3.10 or later; set PYTHON to one." >&2
            exit 1
        fi
        "$python" -m venv "$folder"
    fi
    PATH="$(cd "$folder" && pwd)/bin:$PATH"
    local stamp
    stamp="$folder/installed-$( (cat pyproject.toml && echo "$PWD $*") | cksum | cut -d' ' -f1)"
    if [ ! -e "$stamp" ]; then
        echo "Installing into $folder ..." >&2
        python -m pip install --quiet --upgrade 'pip>=25.1' # for --group
        python -m pip install --quiet --editable . "$@"
        touch "$stamp"
    fi
}

# The tests run side by side, so each gets one thread. LightGBM starts one for each core all the
# same, and a small fit takes ten times as long if they spin while they wait for each other.
run_tests() {
    OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 OMP_WAIT_POLICY=PASSIVE \
        python -m pytest --numprocesses auto --dist worksteal "$@"
}
