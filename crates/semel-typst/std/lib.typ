// semel renders with the copy of this package that is built into it. A copy on disk serves only editors.
#import "address.typ": address-window
#import "banking.typ": creditor-reference, format-iban, qr-reference
#import "codes.typ": data-matrix, qr
#import "epc.typ": epc-code
#import "export.typ": export
#import "formats.typ": date, money, number, percent
#import "invoice.typ": invoice
#import "swiss-slip.typ": swiss-qr-bill, unless-qr-bill
