#!/bin/sh
# Makes a release of the wheels in FOLDER: adds HEAD's source, the installer and SHA256SUMS.
# That installer takes its files from ADDRESS, which is the URL or folder that they will be at.
set -eu

[ $# = 2 ] || { echo "Usage: assemble.sh FOLDER ADDRESS" >&2; exit 1; }
root=$(CDPATH="" cd "$(dirname "$0")/../.." && pwd)
cd "$1"

git -C "$root" archive --format tar.gz --prefix keepwarm/ HEAD >keepwarm-source.tar.gz
python3 -I - "$root/scripts/install.sh" "$2" <<'END'
import hashlib, shlex, sys
from pathlib import Path

before, after = Path(sys.argv[1]).read_text().split('own_release=""')
Path("install.sh").write_text(f"{before}own_release={shlex.quote(sys.argv[2])}{after}")
files = [*sorted(Path().glob("*.whl")), Path("keepwarm-source.tar.gz"), Path("install.sh")]
lines = [f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file}\n" for file in files]
Path("SHA256SUMS").write_text("".join(lines))
END
