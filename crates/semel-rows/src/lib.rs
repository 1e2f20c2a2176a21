//! CSV, spreadsheet and JSON files, as people save them, read into records.
//!
//! [`Rows`] streams a file as [`Item`]s: a [`Record`] for each good row, and a [`Reject`] that says what to try for
//! each bad one. An [`Error`] means that the file as a whole cannot be trusted, and ends the stream.
//!
//! ```
//! use semel_rows::{Item, Options, Rows};
//!
//! let export = "March invoices\nInvoice No;Item;Amount\n00731;Bolts;1.234,50\n00731;Nuts;7,00\n";
//! let mut options = Options::default();
//! options.key = Some("invoice no".into());
//! options.columns.push("amount:decimal".parse()?);
//! options.group = true;
//!
//! let mut rows = Rows::from_reader(export.as_bytes(), &options)?;
//! let Some(Item::Record(invoice)) = rows.next().transpose()? else { panic!("one invoice was expected") };
//! let data: serde_json::Value = serde_json::from_str(invoice.data.get())?;
//! assert_eq!((invoice.key.as_str(), invoice.line), ("00731", 3));
//! assert_eq!(data["lines"][0]["amount"], "1234.50");
//! assert_eq!(data["lines"][1]["item"], "Nuts");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod error;
mod fields;
mod group;
mod input_file;
mod item;
mod join;
mod json;
mod limits;
mod lines;
mod names;
mod options;
mod progress;
mod rows;
mod table;
mod value;
mod workbook;

pub use error::Error;
pub use fields::Fields;
pub use input_file::{Change, InputFile};
pub use item::{Code, Item, Record, Reject};
pub use join::Join;
pub use limits::MAX_RECORD_BYTES;
pub use names::column_name;
pub use options::{Column, ColumnType, DateOrder, DecimalMark, Format, OptionError, Options, Spelling};
pub use progress::Progress;
pub use rows::Rows;
pub use value::ValueError;
