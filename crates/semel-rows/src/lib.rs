//! CSV, XLSX and JSON files, as people save them, read into records.
