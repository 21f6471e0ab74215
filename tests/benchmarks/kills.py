"""Kills a controller at random moments, and checks the journal, pins and mode after each."""

import argparse
import tempfile
from pathlib import Path

from tests.control.kills import kill_repeatedly


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        counts = kill_repeatedly(Path(folder), options.kills, options.seed)
    assert counts["acknowledged"] or counts["sent"], "no controller lived to be tested"
    print(
        f"{options.kills} kills, {options.kills - counts['started']} of them during a start and "
        f"{counts['sent'] - counts['acknowledged']} during an override: nothing lost of "
        f"{counts['changes']} changes and {counts['acknowledged']} acknowledged overrides"
    )


if __name__ == "__main__":
    main()
