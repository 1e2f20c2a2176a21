//! What `invoice(...)` leaves in a document. Its keys are that function's arguments, with the computed figures added.

use std::str::FromStr;

use en16931::Date;
use rust_decimal::Decimal;
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use crate::Error;

const VERSION: u64 = 1;

/// A value that is written as a string, so that no float comes near a number.
#[derive(Clone, Copy)]
pub(crate) struct Parsed<T>(pub T);

impl<'de, T: FromStr> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = <&str>::deserialize(deserializer)?;
        text.parse().map(Self).map_err(|_| de::Error::custom(format_args!("cannot read {text:?}")))
    }
}

pub(crate) type Number = Parsed<Decimal>;
type Day = Parsed<Date>;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Metadata {
    pub kind: Kind,
    pub number: String,
    pub issued: Day,
    pub due: Option<Day>,
    pub delivered: Option<Day>,
    pub period: Option<Period>,
    pub currency: String,
    pub vat_currency: Option<VatCurrency>,
    pub buyer_reference: Option<String>,
    pub order: Option<String>,
    pub contract: Option<String>,
    pub project: Option<String>,
    pub accounting: Option<String>,
    #[serde(default)]
    pub preceding: Vec<Preceding>,
    #[serde(default)]
    pub notes: Vec<Note>,
    pub seller: Party,
    pub buyer: Party,
    pub payee: Option<Party>,
    pub tax_representative: Option<Party>,
    pub deliver_to: Option<Party>,
    pub payment: Payment,
    pub lines: Vec<Line>,
    #[serde(default)]
    pub discounts: Vec<InvoiceAdjustment>,
    #[serde(default)]
    pub charges: Vec<InvoiceAdjustment>,
    pub taxes: Vec<Tax>,
    pub totals: Totals,
}

impl Metadata {
    pub(crate) fn read(value: &Value) -> Result<Self, Error> {
        if value["version"] != VERSION {
            return Err(Error::Unreadable(format!("its version is {}, not {VERSION}", value["version"])));
        }
        Self::deserialize(value).map_err(|error| Error::Unreadable(error.to_string()))
    }

    pub(crate) fn is_within(&self, country: &str) -> bool {
        self.seller.is_in(country) && self.buyer.is_in(country)
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Kind {
    Invoice,
    CreditNote,
    Corrected,
    Partial,
    Prepayment,
    SelfBilled,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Category {
    Standard,
    Zero,
    Exempt,
    ReverseCharge,
    IntraCommunity,
    Export,
    OutsideScope,
    Igic,
    Ipsi,
}

#[derive(Deserialize)]
pub(crate) struct Period {
    pub start: Option<Day>,
    pub end: Option<Day>,
}

#[derive(Deserialize)]
pub(crate) struct VatCurrency {
    pub currency: String,
    pub amount: Number,
}

#[derive(Deserialize)]
pub(crate) struct Preceding {
    pub number: String,
    pub issued: Option<Day>,
}

#[derive(Deserialize)]
pub(crate) struct Note {
    pub text: String,
    pub subject: Option<String>,
}

/// The seller and the buyer may have every key, and the other parties some.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Party {
    pub name: Option<String>,
    pub trading_name: Option<String>,
    pub street: Option<String>,
    pub street_2: Option<String>,
    pub postcode: Option<String>,
    pub city: Option<String>,
    pub region: Option<String>,
    pub country: Option<String>,
    pub vat_id: Option<String>,
    pub tax_id: Option<String>,
    pub id: Option<String>,
    pub id_scheme: Option<String>,
    pub legal_id: Option<String>,
    pub legal_id_scheme: Option<String>,
    pub legal_info: Option<String>,
    pub electronic_address: Option<String>,
    pub contact: Option<String>,
    pub phone: Option<String>,
    pub email: Option<String>,
}

impl Party {
    pub(crate) fn is_in(&self, country: &str) -> bool {
        self.country.as_deref() == Some(country)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Payment {
    pub means: Option<String>,
    pub iban: Option<String>,
    pub account: Option<String>,
    pub account_name: Option<String>,
    pub bic: Option<String>,
    pub reference: Option<String>,
    pub terms: Option<String>,
    pub mandate: Option<String>,
    pub creditor_id: Option<String>,
    pub debtor_iban: Option<String>,
    pub card: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Line {
    pub id: String,
    pub name: String,
    pub description: Option<String>,
    pub note: Option<String>,
    pub quantity: Number,
    pub unit: String,
    pub price: Number,
    pub per: Number,
    pub amount: Number,
    pub vat: Option<Number>,
    pub vat_category: Category,
    #[serde(default)]
    pub discounts: Vec<Adjustment>,
    #[serde(default)]
    pub charges: Vec<Adjustment>,
    pub item_id: Option<String>,
    pub buyer_item_id: Option<String>,
    pub gtin: Option<String>,
    pub order_line: Option<String>,
    pub accounting: Option<String>,
    pub period: Option<Period>,
}

/// A discount or a charge.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Adjustment {
    pub amount: Number,
    pub percent: Option<Number>,
    pub base: Option<Number>,
    pub reason: Option<String>,
    pub reason_code: Option<String>,
}

/// The part of one of the invoice's own discounts or charges that falls to one VAT rate.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct InvoiceAdjustment {
    /// Which of the arguments it is a part of, from 1.
    pub number: usize,
    pub vat: Option<Number>,
    pub vat_category: Category,
    #[serde(flatten)]
    pub adjustment: Adjustment,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Tax {
    pub category: Category,
    pub rate: Option<Number>,
    pub base: Number,
    pub amount: Number,
    pub reason: Option<String>,
    pub reason_code: Option<String>,
}

#[derive(Deserialize)]
pub(crate) struct Totals {
    pub lines: Number,
    pub discounts: Number,
    pub charges: Number,
    pub net: Number,
    pub vat: Number,
    pub gross: Number,
    pub prepaid: Number,
    pub rounding: Number,
    pub due: Number,
}
