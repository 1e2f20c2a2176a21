//! MessagePack as the protocol uses it, read in place and written straight into a buffer.
//!
//! Two rules come from the JavaScript peers. Extension type 0 means "undefined" and reads as nil. The 64-bit integer
//! formats are read but never written: an integer outside the `i32` range is written as a float, exact to 2⁵³.
//!
//! ```
//! use semel_wire::msgpack::{MapWriter, Value};
//!
//! let mut out = Vec::new();
//! MapWriter::new(&mut out).put("queue", "mail").put("at", 1_800_000_000_000_i64).put("tags", ["a", "b"]);
//!
//! let map = Value::parse(&out)?;
//! assert_eq!(map.get("queue").and_then(Value::as_str), Some("mail"));
//! assert_eq!(map.get("at").and_then(Value::as_i64), Some(1_800_000_000_000));
//! # Ok::<(), semel_wire::msgpack::Malformed>(())
//! ```

mod digest;
mod read;
mod write;

pub(crate) use digest::digest;
pub(crate) use read::take;
pub use read::{Entries, Items, Kind, MAX_DEPTH, Malformed, Value};
pub use write::{ArrayWriter, Bin, Encode, MapWriter, Nil, Raw, Undefined, array_header, map_header, to_vec};
