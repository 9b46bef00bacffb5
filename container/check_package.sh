#!/bin/bash
# Install the last commit outside the checkout, as a wheel and from a git URL, and run the demo.
# The libraries are borrowed from .venv. Then do so on the newest Python that setup.cfg names, which
# is the newest that the dependencies allow, with their newest versions.
# Usage: container/check_package.sh
set -euo pipefail

checkout=$PWD
python=$checkout/.venv/bin/python
libraries=$("$python" -c "import sysconfig; print(sysconfig.get_path('purelib'))")
scratch=$(mktemp --directory)
trap 'rm -rf "$scratch"' EXIT
git ls-tree -r --name-only HEAD bids_conn | sort >"$scratch/tracked"
git archive --prefix source/ HEAD | tar --extract --directory "$scratch"
cd "$scratch"
"$python" -m build --outdir dist source >build.log 2>&1 || { cat build.log; exit 1; }

install() {
    "$python" -m venv --without-pip "$1"
    "$python" -m pip --python "$1/bin/python" install --quiet --no-deps "$2"
    site=$(echo "$scratch/$1"/lib/*/site-packages)
    echo "$libraries" >"$site/libraries.pth"
    (cd "$site" && find bids_conn -type f -not -path '*/__pycache__/*' | sort) | diff tracked -
    "$1/bin/python" -c "import bids_conn; assert bids_conn.__file__.startswith('$site')"
    # Kernels go by the source's content, so those of the checkout spare compiling them again.
    cp -r "$checkout/bids_conn/__pycache__/kernels" "$site/bids_conn/__pycache__/"
}

install wheel dist/*.whl
install git "git+file://$checkout"
for each in wheel git; do
    "$each/bin/bids-conn-demo" demo
    test -s demo/out/group/diagnosis/report.html
    rm -r demo/out/group # the second run reuses the first one's work, and draws the report anew
done
echo "The wheel and the git URL both hold every file, and run the demo."

version=$(sed -n 's/.*Python :: //p' source/setup.cfg | sort --version-sort | tail -n 1)
newest=python$version
if ! "$newest" --version >/dev/null 2>&1; then
    micromamba create --quiet --yes --prefix "$scratch/python" --channel conda-forge \
        "python=$version" python-gil
    newest=$scratch/python/bin/python
fi
"$newest" -m venv newest
newest/bin/pip install --quiet dist/*.whl
rm -r demo
newest/bin/bids-conn-demo demo
test -s demo/out/group/diagnosis/report.html
echo "The demo also runs on Python $version."
