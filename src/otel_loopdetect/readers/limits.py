"""What the readers refuse, so that no file can take all the memory or all day."""

MIB = 2**20

LARGEST_SPAN = 64 * MIB
DEEPEST_VALUE = 64
DEEPEST_FILE = 1_000_000
# gzip cannot do better than 1,032 to 1, and a long loop packs at about 100 to 1.
UNPACKING_RATIO = 500
UNPACKING_ALLOWANCE = 128 * MIB


class Refused(Exception):
    """The rest of a file cannot be read. The message says where and why, but not which file."""
