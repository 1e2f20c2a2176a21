//! The rules that Peppol adds for sellers of some countries, which the library does not have.

use en16931::invoice::{Party, PaymentMeans, PostalAddress};
use en16931::{DocumentKind, Identifier, Invoice, profiles};
use rust_decimal::Decimal;

use crate::metadata::{Category, Metadata};
use crate::{Violation, explain, supplement};

pub(crate) fn check(invoice: &Invoice, metadata: &Metadata) -> Vec<Violation> {
    let mut rules = Rules { invoice, metadata, broken: Vec::new() };
    // Peppol chooses some countries' rules by the seller's address, and others' by its VAT number.
    match metadata.seller.country.as_deref() {
        Some("DE") if metadata.buyer.is_in("DE") => rules.germany(),
        Some("DK") => rules.denmark(),
        Some("IS") => rules.iceland(),
        Some("NL") => rules.netherlands(),
        Some("SE") => rules.sweden(),
        _ => {}
    }
    let representative = || invoice.tax_representative.as_ref()?.vat_identifier.as_ref();
    let vat_country = invoice.seller.vat_identifier.as_ref().or_else(representative).and_then(|id| id.get(..2));
    match vat_country.or(metadata.seller.country.as_deref()) {
        Some("EL" | "GR") => rules.greece(),
        Some("IT") => rules.italy(),
        Some("NO") => rules.norway(),
        _ => {}
    }
    rules.broken
}

struct Rules<'a> {
    invoice: &'a Invoice,
    metadata: &'a Metadata,
    broken: Vec<Violation>,
}

impl<'a> Rules<'a> {
    fn require(&mut self, holds: bool, rule: &str, field: &str, message: &str) {
        if !holds {
            self.broken.push(Violation::new(rule, field, message));
        }
    }

    /// `rules` ask for the street, the city and the postcode.
    fn require_address(&mut self, party: &str, address: &PostalAddress, rules: [Option<&str>; 3]) {
        let parts = [("street", &address.line1), ("city", &address.city), ("postcode", &address.post_code)];
        for ((key, value), rule) in parts.into_iter().zip(rules) {
            if let Some(rule) = rule {
                self.require(value.is_some(), rule, &format!("{party}.{key}"), "is missing");
            }
        }
    }

    fn means(&self) -> Option<&'a str> {
        Some(self.invoice.payment.as_ref()?.means_code.as_ref()?.as_str())
    }

    fn account(&self) -> &'a str {
        self.invoice.payment.as_ref().and_then(|payment| payment.account_identifier()).unwrap_or_default()
    }

    /// These are XRechnung's rules under other names: BR-DE-23-a is DE-R-023-1.
    fn germany(&mut self) {
        let report = profiles::XRECHNUNG.validate(self.invoice);
        for finding in report.findings().iter().filter(|finding| supplement::is_refused(finding, self.invoice)) {
            let Some(name) = finding.rule.strip_prefix("BR-DE-") else { continue };
            let (number, part) = name.split_at(name.find('-').unwrap_or(name.len()));
            let rule = format!("DE-R-{number:0>3}{}", part.replace('a', "1").replace('b', "2"));
            self.broken.push(Violation { rule, ..explain::finding(finding, self.metadata) });
        }
    }

    fn denmark(&mut self) {
        let (invoice, metadata) = (self.invoice, self.metadata);
        let rule = if invoice.seller.legal_registration.is_some() { "DK-R-014" } else { "DK-R-002" };
        self.require(
            has_legal_id(&invoice.seller, &["0184"]),
            rule,
            "seller.legal-id",
            "must be 0184: and a CVR number",
        );
        if !metadata.buyer.is_in("DK") {
            return;
        }
        for (field, party) in [("seller.id", &invoice.seller), ("buyer.id", &invoice.buyer)] {
            let has_scheme = party.identifiers.iter().all(|id| id.scheme().is_some());
            self.require(has_scheme, "DK-R-013", field, "must begin with its scheme, as in 0088:5790000435975");
        }
        let line_charges = metadata.lines.iter().flat_map(|line| &line.charges);
        for charge in line_charges.chain(metadata.charges.iter().map(|charge| &charge.adjustment)) {
            let reason = charge.reason.as_deref().unwrap_or_default();
            let names_a_tax = is_digits(reason, 4) || reason.trim_matches('#') == reason && reason.contains('#');
            let holds = charge.reason_code.as_deref() != Some("ZZZ") || names_a_tax;
            self.require(holds, "DK-R-004", "reason of a charge", "must name a Danish tax if its reason-code is ZZZ");
        }
        if invoice.kind == DocumentKind::CreditNote {
            let holds = !invoice.totals.due.is_negative();
            self.require(holds, "DK-R-016", "prepaid", "must not be more than a credit note's total");
        } else if let Some(means) = self.means() {
            self.danish_payment(means);
        }
    }

    fn danish_payment(&mut self, means: &str) {
        let (payment, account) = (&self.metadata.payment, self.account());
        let reference = payment.reference.as_deref().unwrap_or_default();
        let (card_type, length) = (reference.get(..3).unwrap_or_default(), reference.chars().count());
        match means {
            "1" | "10" | "48" | "58" | "59" | "97" => {}
            "31" | "42" => {
                let holds = !account.is_empty() && payment.bic.is_some();
                self.require(holds, "DK-R-006", "payment", "needs an account or an iban, and a bic");
            }
            "49" => {
                let details = self.invoice.payment.as_ref().and_then(|payment| payment.means.as_ref());
                let holds =
                    matches!(details, Some(PaymentMeans::DirectDebit(debit)) if debit.debited_account.is_some());
                self.require(holds, "DK-R-007", "payment", "needs a mandate and a debtor-iban");
            }
            "50" => {
                let holds =
                    matches!(card_type, "01#" | "04#" | "15#") && (is_digits(account, 7) || is_digits(account, 8));
                let message = "needs a giro account of 7 or 8 digits, and a reference that begins with 01#, 04# or 15#";
                self.require(holds, "DK-R-008", "payment", message);
                let holds = !matches!(card_type, "04#" | "15#") || length == 19;
                self.require(holds, "DK-R-009", "payment.reference", "needs 16 digits after 04# or 15#");
            }
            "93" => {
                let holds = matches!(card_type, "71#" | "73#" | "75#") && account.chars().count() == 8;
                let message = "needs an account of 8 characters, and a reference that begins with 71#, 73# or 75#";
                self.require(holds, "DK-R-010", "payment", message);
                let holds = !matches!(card_type, "71#" | "75#") || matches!(length, 18 | 19);
                self.require(holds, "DK-R-011", "payment.reference", "needs 15 or 16 digits after 71# or 75#");
            }
            _ => {
                let message = "must within Denmark be 1, 10, 31, 42, 48, 49, 50, 58, 59, 93 or 97";
                self.require(false, "DK-R-005", "payment.means", message);
            }
        }
    }

    fn greece(&mut self) {
        let message = "is Greek, and Peppol then wants a MARK number from myDATA, which invoice(...) cannot state";
        self.require(false, "GR-R-004-1", "seller", message);
    }

    fn iceland(&mut self) {
        let invoice = self.invoice;
        let mut parties = vec![("seller", &invoice.seller, "IS-R-002", "IS-R-003")];
        if self.metadata.buyer.is_in("IS") {
            parties.push(("buyer", &invoice.buyer, "IS-R-004", "IS-R-005"));
        }
        for (name, party, id_rule, address_rule) in parties {
            let field = format!("{name}.legal-id");
            self.require(has_legal_id(party, &["0196"]), id_rule, &field, "must be 0196: and a kennitala");
            self.require_address(name, &party.address, [Some(address_rule), None, Some(address_rule)]);
        }
        for (means, rule) in [("9", "IS-R-006"), ("42", "IS-R-007")] {
            let holds = self.means() != Some(means) || self.account().chars().count() == 12;
            self.require(holds, rule, "payment.account", "must have 12 digits");
        }
    }

    fn italy(&mut self) {
        let seller = &self.invoice.seller;
        let is_tax_code = |id: &String| {
            (11..=16).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase())
        };
        let holds = seller.tax_registration.as_ref().is_none_or(is_tax_code);
        self.require(holds, "IT-R-001", "seller.tax-id", "must be 11 to 16 digits and capital letters");
        self.require_address("seller", &seller.address, ["IT-R-002", "IT-R-003", "IT-R-004"].map(Some));
    }

    fn netherlands(&mut self) {
        let (invoice, metadata) = (self.invoice, self.metadata);
        let is_credit_note = invoice.kind == DocumentKind::CreditNote;
        let holds = !is_credit_note || !metadata.preceding.is_empty();
        self.require(holds, "NL-R-001", "preceding", "must name the invoice that a credit note corrects");

        let mut parties = vec![("seller", &invoice.seller, "NL-R-002", "NL-R-003")];
        if metadata.buyer.is_in("NL") {
            parties.push(("buyer", &invoice.buyer, "NL-R-004", "NL-R-005"));
            let holds = self.means().is_none_or(|means| matches!(means, "30" | "48" | "49" | "57" | "58" | "59"));
            self.require(holds, "NL-R-008", "payment.means", "must be transfer, direct-debit, card or 57");
        }
        for (name, party, address_rule, id_rule) in parties {
            self.require_address(name, &party.address, [Some(address_rule); 3]);
            let holds = party.legal_registration.is_none() || has_legal_id(party, &["0106", "0190"]);
            let message = "must be 0106: and a KVK number, or 0190: and an OIN";
            self.require(holds, id_rule, &format!("{name}.legal-id"), message);
        }
        let is_dutch = metadata.tax_representative.as_ref().is_some_and(|party| party.is_in("NL"));
        if let Some(representative) = invoice.tax_representative.as_ref().filter(|_| is_dutch) {
            self.require_address("tax-representative", &representative.address, [Some("NL-R-006"); 3]);
        }

        let buyer_pays =
            if is_credit_note { invoice.totals.due.is_negative() } else { invoice.totals.due.is_positive() };
        let holds = !buyer_pays || invoice.payment.is_some();
        self.require(holds, "NL-R-007", "payment", "needs an iban, a mandate or another means");
        let holds = metadata.order.is_some() || metadata.lines.iter().all(|line| line.order_line.is_none());
        self.require(holds, "NL-R-009", "order", "is needed when a line has an order-line");
    }

    fn norway(&mut self) {
        let Some(id) = self.invoice.seller.vat_identifier.as_ref().and_then(|id| id.strip_prefix("NO")) else { return };
        let holds = id.strip_suffix("MVA").is_some_and(|number| {
            let sum: u32 = digits(number).zip([3, 2, 7, 6, 5, 4, 3, 2, 1]).map(|(digit, weight)| digit * weight).sum();
            is_digits(number, 9) && sum > 0 && sum.is_multiple_of(11)
        });
        self.require(holds, "NO-R-001", "seller.vat-id", "must be NO, a valid organisation number and MVA");
    }

    fn sweden(&mut self) {
        let seller = &self.invoice.seller;
        if let Some(number) = seller.vat_identifier.as_ref().and_then(|id| id.strip_prefix("SE")) {
            let rule = if number.chars().count() == 12 { "SE-R-002" } else { "SE-R-001" };
            self.require(is_digits(number, 12), rule, "seller.vat-id", "must be SE and 12 digits");
            let rates = [6, 12, 25].map(Decimal::from);
            let mut taxes = self.metadata.taxes.iter().filter(|tax| tax.category == Category::Standard);
            let holds = taxes.all(|tax| tax.rate.is_some_and(|rate| rates.contains(&rate.0)));
            self.require(holds, "SE-R-006", "vat", "must be 6, 12 or 25");
        }
        let Some(number) = seller.legal_registration.as_ref().map(Identifier::content) else { return };
        let doubled = |digit: u32| digit * 2 / 10 + digit * 2 % 10;
        let luhn_sum: u32 = digits(number).zip(0..10).map(|(d, at)| if at % 2 == 0 { doubled(d) } else { d }).sum();
        let rule = match number.chars().count() {
            length if !is_digits(number, length) => "SE-R-003",
            10 => "SE-R-013",
            _ => "SE-R-004",
        };
        let holds = is_digits(number, 10) && luhn_sum.is_multiple_of(10);
        self.require(holds, rule, "seller.legal-id", "must be 0007: and a valid organisation number");
        let holds = seller.tax_registration.as_ref().is_none_or(|id| id.to_uppercase() == "GODKÄND FÖR F-SKATT");
        self.require(holds, "SE-R-005", "seller.tax-id", "can only be the words Godkänd för F-skatt");
    }
}

fn has_legal_id(party: &Party, schemes: &[&str]) -> bool {
    party.legal_registration.as_ref().and_then(Identifier::scheme).is_some_and(|scheme| schemes.contains(&scheme))
}

fn is_digits(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn digits(text: &str) -> impl Iterator<Item = u32> {
    text.chars().filter_map(|character| character.to_digit(10))
}
