//! A small export with a line for each item, for the tests of corrections, delivery and proof.

use serde_json::Value;

use crate::support::Desk;

pub(crate) const ISSUE: &str = "render rows.csv --template t.typ --key invoice --group --column amount:decimal --sum amount --by currency --out out";
pub(crate) const ROWS: [&str; 5] =
    ["A,EUR,bolts,0.10", "B,EUR,nuts,5.00", "A,EUR,washers,0.20", "C,CHF,nails,7.05", "C,CHF,nails,7.05"];
const TEMPLATE: &str = r#"
#set page(width: 8cm, height: 4cm)
#let data = json("data.json")
#data.invoice: #for line in data.lines [#line.item #line.amount ]
"#;

impl Desk {
    /// Ready for [`ISSUE`].
    pub(crate) fn with_items(rows: &[&str]) -> Self {
        let desk = Self::empty();
        desk.write("t.typ", TEMPLATE);
        desk.write_items(rows);
        desk
    }

    pub(crate) fn write_items(&self, rows: &[&str]) {
        self.write("rows.csv", format!("Invoice,Currency,Item,Amount\n{}\n", rows.join("\n")));
    }

    /// Edits the export.
    pub(crate) fn correct(&self, from: &str, to: &str) {
        assert!(self.read("rows.csv").contains(from));
        self.write("rows.csv", self.read("rows.csv").replace(from, to));
    }

    pub(crate) fn report(&self) -> Value {
        serde_json::from_str(&self.read("out/semel-report.json")).unwrap()
    }

    /// The lines of the rejects file, under its heading.
    pub(crate) fn open_rejects(&self) -> Vec<String> {
        self.read("out/semel-rejects.csv").lines().skip(1).map(Into::into).collect()
    }
}
