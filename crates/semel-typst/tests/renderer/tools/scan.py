"""Prints the format and text of each code in a PDF as JSON, page by page and from left to right."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import zxingcpp
from PIL import Image

with tempfile.TemporaryDirectory() as folder:
    subprocess.run(["pdftoppm", "-gray", "-r", "300", sys.argv[1], f"{folder}/page"], check=True)
    pages = [zxingcpp.read_barcodes(Image.open(page)) for page in sorted(Path(folder).iterdir())]
codes = [code for page in pages for code in sorted(page, key=lambda code: code.position.top_left.x)]
print(json.dumps([[code.format.name, code.text] for code in codes]))
