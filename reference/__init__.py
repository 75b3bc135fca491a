"""A second verifier for sigcast's formats, written from the pages in docs/formats alone."""

import sys

# `python -m reference.evidence` would check nothing, and end with the status that means "verified".
if sys.argv[:1] == ["-m"] and f"{__name__}." in sys.orig_argv[-len(sys.argv)]:
    print(f"error: that module is no command; run `python -m {__name__} --help`", file=sys.stderr)
    sys.exit(2)
