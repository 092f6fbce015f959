"""The main program of BUILD's tests."""

import sys

import pytest

if __name__ == "__main__":
    del sys.path[0]  # This folder, whose subfolders would hide packages of the same name.
    sys.exit(pytest.main(["-p", "no:cacheprovider", *sys.argv[1:]]))
