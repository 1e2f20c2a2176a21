//! Every bound on the input. `docs/input.md` lists them for users.

/// The largest record, as JSON. A larger one is a reject.
pub const MAX_RECORD_BYTES: usize = 16 << 20;
/// The most text that is held for one row before it is compacted or split into cells.
pub(crate) const MAX_ROW_BYTES: usize = 2 * MAX_RECORD_BYTES;
pub(crate) const MAX_KEY_BYTES: usize = 1024;
/// Under serde_json's own limit of 128, with room for what a group or a manifest wraps around a record.
pub(crate) const MAX_JSON_DEPTH: usize = 100;
/// A joined file is held in memory.
pub(crate) const MAX_JOINED_BYTES: usize = 2 << 30;
/// As many as a worksheet has.
pub(crate) const MAX_COLUMNS: usize = 16_384;
/// How far down a header, or a JSON record with the key, is looked for.
pub(crate) const HEAD_ROWS: usize = 1000;
/// Ordinary workbooks unpack to 5 to 30 times their size.
pub(crate) const MAX_UNPACK_RATIO: u64 = 200;
/// A workbook that unpacks to less than this passes whatever its ratio.
pub(crate) const FREE_UNPACK_BYTES: u64 = 32 << 20;
/// For the parts of a workbook that are held in memory, chiefly its table of strings.
pub(crate) const MAX_RESIDENT_PART_BYTES: u64 = 1 << 30;
/// An XLS workbook is held in memory whole, with a place for every cell between its first and its last.
pub(crate) const MAX_XLS_BYTES: u64 = 256 << 20;
pub(crate) const MAX_XLS_CELLS: usize = 10_000_000;
/// ODS stores equal cells once, so a few bytes can stand for billions.
pub(crate) const MAX_REPEATED_CELLS: u64 = 50_000_000;
