# Sourced by the other scripts. `use_environment NAME [EXTRAS]` makes .venv-NAME if need be, with
# the project installed at the pinned versions, and puts it first on the PATH.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

use_environment() {
    local venv="$root/.venv-$1" python=${PYTHON:-python3} wanted
    wanted=$(cat "$root/pyproject.toml" "$root/constraints.txt" <(echo "$root ${2:-}") | cksum)
    if [[ $(cat "$venv/installed" 2>/dev/null) != "$wanted" ]]; then
        if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
            echo "gridnode needs Python 3.11 or later; set PYTHON to one" >&2
            exit 2
        fi
        echo "installing into $venv" >&2
        "$python" -m venv --clear "$venv"
        "$venv/bin/pip" install --quiet --disable-pip-version-check \
            --constraint "$root/constraints.txt" --editable "$root${2:+[$2]}" >&2
        echo "$wanted" >"$venv/installed"
    fi
    PATH="$venv/bin:$PATH"
}
