"""The source hash and the key that identify this installation of srlang."""

import hashlib
import sys
from pathlib import Path

from srlang.language.resources import GRAMMAR_FILE, RULES_DIRECTORY


def _hash_sources() -> tuple[str, bytes]:
    """Return a hash of the source files, and a key from their inodes and change times."""
    rules, code = sorted(RULES_DIRECTORY.glob("*.rules")), Path(__file__).parent.rglob("*.py")
    hasher, file_stats = hashlib.sha256(sys.byteorder.encode()), []
    for file in filter(Path.is_file, [*sorted(code), *rules, GRAMMAR_FILE]):
        hasher.update(file.read_bytes())
        file_stats.append((file.stat().st_ino, file.stat().st_ctime_ns))
    # Inodes and ctimes are unique to this installation, and need no writable home directory.
    return hasher.hexdigest(), repr(file_stats).encode()


SOURCE_HASH, INSTALLATION_KEY = _hash_sources()  # at import: an upgrade may change the files
