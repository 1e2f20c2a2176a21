"""Signed Factur-X invoices without semel, on every core. `finish.py` runs this in the peers' environment.

Each process keeps its compiler and its key. The XML is taken from semel's own files beforehand, is not checked, and
costs no time. Prints the seconds taken.
"""

import argparse
import io
import logging
import shutil
from functools import partial
from pathlib import Path

import facturx
import typst
from pyhanko.pdf_utils.incremental_writer import IncrementalPdfFileWriter
from pyhanko.sign import fields, signers

from render_peers import CREATED, seconds_on_every_core

logging.disable(logging.WARNING)


def issue(shop: Path, invoices: list[tuple[int, str, bytes]], out: Path) -> None:
    root = out / f"templates-{invoices[0][0]}"
    shutil.copytree(shop, root, ignore=shutil.ignore_patterns("issued", "rows.jsonl"))
    compiler = typst.Compiler(
        str(root / "invoice.typ"), root=str(root), ignore_system_fonts=True, package_path=str(root / "packages")
    )
    key = signers.SimpleSigner.load(shop / "seal.key", shop / "seal.crt")
    signature = signers.PdfSignatureMetadata(field_name="Signature", subfilter=fields.SigSeedSubFilter.PADES)
    signer = signers.PdfSigner(signature, key)
    for index, row, xml in invoices:
        (root / "data.json").write_text(row, encoding="utf-8")
        plain = compiler.compile(timestamp=CREATED, pdf_standards=["a-3b"])
        pdf = facturx.generate_from_binary(plain, xml, flavor="factur-x", level="en16931", check_xsd=False)
        signed = signer.sign_pdf(IncrementalPdfFileWriter(io.BytesIO(pdf)), bytes_reserved=8192)
        (out / f"{index}.pdf").write_bytes(signed.getvalue())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shop", type=Path, help="the folder that `finish.py` has prepared")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()

    def xml(index: int) -> bytes:
        pdf = (args.shop / "issued" / f"{index}.pdf").read_bytes()
        return bytes(facturx.get_xml_from_pdf(pdf, check_xsd=False)[1])

    rows = (args.shop / "rows.jsonl").read_text(encoding="utf-8").splitlines()
    invoices = [(index, row, xml(index)) for index, row in enumerate(rows)]
    print(seconds_on_every_core(partial(issue, args.shop, out=args.out), invoices))


if __name__ == "__main__":
    main()
