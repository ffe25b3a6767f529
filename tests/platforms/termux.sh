#!/bin/sh
# In Termux, from a checkout: compiles and installs keepwarm, resumes a chat through HTTP after a
# kill, and runs `make check` in the installer's environment.
set -eu
cd "$(dirname "$0")/../.."
bin=$PREFIX/opt/keepwarm/bin

sh scripts/install.sh --compile
keepwarm doctor
"$bin/python" -m tests.standins "$TMPDIR" parrot-chat
"$bin/python" scripts/release/resume.py "$TMPDIR/parrot-chat.gguf"

# pip compiles the media extra, and the parts in Rust of the linters and the clients.
pkg install -y ffmpeg libheif make pkg-config python-cryptography python-psutil ruff rust
ln -sf "$PREFIX/bin/ruff" "$bin"
pillow=$("$bin/python" -c 'import PIL; print(PIL.__version__)') # or pip would compile a newer one
ANDROID_API_LEVEL=24 "$bin/python" -m pip install --prefer-binary --group dev "pillow==$pillow"
make check --assume-old=.venv/dev-installed BIN="$bin" ARGS=--ignore=tests/server/web
