"""`python -m semel`, for an environment whose scripts are not on PATH."""

import os
import sys

from semel._program import program

os.execv(program(), ["semel", *sys.argv[1:]])
