# Puts prometheus and promtool in usr/bin: the ones on PATH, or else the distribution's,
# unpacked here. Installing the package would need root, and start a server on every interface.
set -eu
if command -v prometheus && command -v promtool; then
    mkdir -p usr/bin
    ln -s "$(command -v prometheus)" "$(command -v promtool)" usr/bin/
    exit
fi

mkdir -p apt/lists/partial apt/cache
set -- -o "Dir::State::Lists=$PWD/apt/lists" -o "Dir::Cache=$PWD/apt/cache"
apt-get "$@" update
for package in prometheus promtool; do
    # Newer releases have promtool in a package of its own.
    if [ ! -e "usr/bin/$package" ]; then
        apt-get "$@" download "$package"
        dpkg-deb --extract "$package"_*.deb .
    fi
done
rm -r apt ./*.deb
