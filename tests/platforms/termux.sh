#!/bin/sh
# In Termux, from a checkout: compiles and installs keepwarm, runs what Termux can of `make check`,
# and resumes a chat after a kill. The linters, torch and Playwright have no builds for Android.
set -eu
cd "$(dirname "$0")/../.."
python=$PREFIX/opt/keepwarm/bin/python

sh scripts/install.sh --compile
pkg install -y python-psutil rust # openai and jsonschema each have a part in Rust
ANDROID_API_LEVEL=24 "$python" -m pip install --prefer-binary hypothesis jsonschema openai pytest
"$python" -m pytest --quick tests/engine --ignore tests/engine/runtimes/executorch

"$python" -m tests.standins "$TMPDIR" parrot-chat
"$python" scripts/release/resume.py "$TMPDIR/parrot-chat.gguf"
keepwarm doctor
