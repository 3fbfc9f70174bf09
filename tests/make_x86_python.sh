#!/bin/sh
# Makes an environment whose Python is x86-64, run by qemu, on a Debian machine of another architecture.
# It needs no root, and writes only to the folder.
#
#     tests/make_x86_python.sh FOLDER PIP_ARGUMENT...
#
# The emulated processor has AVX2 and FMA, unless QEMU_CPU names another. qemu has no AVX-512.
set -eu
venv=$(realpath --canonicalize-missing "$1")
shift
system=$venv/system apt=$venv/apt native=$venv/native
rm -rf "$system" "$apt"
mkdir -p "$venv/bin" "$apt/lists/partial" "$apt/archives/partial"

# With an empty list of installed packages, apt fetches Python and all that it depends on.
touch "$apt/status"
host=$(dpkg --print-architecture)
cat >"$apt/settings" <<END
Dir::State "$apt";
Dir::State::status "$apt/status";
Dir::Cache "$apt";
APT::Architecture "amd64";
APT::Architectures { "amd64"; "$host"; };
APT::Install-Recommends "false";
APT::Sandbox::User "$(id --user --name)";
END
(
    cd "$apt/archives"
    apt-get -qq -c ../settings update
    apt-get -qq -c ../settings --download-only install python3 libgomp1 libstdc++6
    apt-get -qq -c ../settings download "qemu-user-static:$host"
    dpkg --fsys-tarfile qemu-user-static_*.deb | tar -x -C "$venv/bin" --strip-components 3 ./usr/bin/qemu-x86_64-static
    rm qemu-user-static_*.deb
    find . -name '*.deb' -exec dpkg --extract {} "$system" ';'
)
rm -r "$apt"

# Python takes this script for sys.executable, so the processes that it starts are emulated as well.
echo "home = $system/usr/bin" >"$venv/pyvenv.cfg"
libraries=$system/lib/x86_64-linux-gnu
cat >"$venv/bin/python" <<END
#!/bin/sh
unset PYTHONDONTWRITEBYTECODE  # Parsing is slow under qemu.
exec "$venv/bin/qemu-x86_64-static" -cpu "\${QEMU_CPU:-max}" "$libraries/ld-linux-x86-64.so.2" --argv0 "\$0" \\
    --library-path "$libraries:$system/usr/lib/x86_64-linux-gnu" "$system/usr/bin/python3" "\$@"
END
chmod +x "$venv/bin/python"

# uv runs natively, and chooses the wheels for the Python that it is given. A separate environment for
# building would bypass the script above.
python3 -m venv "$native"
"$native/bin/pip" install --quiet uv
export VIRTUAL_ENV="$venv"
"$native/bin/uv" pip install --quiet setuptools
"$native/bin/uv" pip install --quiet --no-build-isolation "$@"
