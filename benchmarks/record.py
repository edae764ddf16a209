"""Records what the metrics, protocols, searches and reviews give on tiny models, through the public interface alone.

uv run python benchmarks/record.py [PART ...]

tests/test_record.py holds the code to every value in tests/data/record.json. After a correction, this command prints
the values that have moved and rewrites only their lines. List them in the changelog, in the same commit.
"""

import json
import sys

from testbed.record import FILE, PARTS, moved, recorded, stored

if __name__ == "__main__":
    record = {}
    for part in PARTS:
        then = stored(part)
        now = recorded(part) if part in (sys.argv[1:] or PARTS) else then
        for label in then | now:
            changes = moved(then.get(label, {}), now.get(label, {}))
            for path, (old, new) in changes.items():
                print(f"{label}/{path}: {old} -> {new}")
            if label in now:
                record[label] = now[label] if changes else then[label]
    lines = (f"{json.dumps(label)}: {json.dumps(values, separators=(',', ':'))}" for label, values in record.items())
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
