//! The order of syncs and renames, which no kill can show: only a loss of power would.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use crate::support::{Desk, RENDER, Ran, records};

const CALLS: &str = "write,pwrite64,copy_file_range,sendfile,fsync,fdatasync,syncfs,rename,renameat,renameat2,linkat";

/// What a loss of power would take at one point of the trace.
#[derive(Default)]
struct Unsynced {
    files: BTreeSet<String>,
    /// Names, by their folders.
    names: HashMap<String, Vec<String>>,
    durable: BTreeSet<String>,
    /// Documents whose receipts were seen on their way into the ledger.
    receipts: BTreeSet<String>,
    is_ledger_dirty: bool,
    syncs_of_data: usize,
}

impl Unsynced {
    fn apply(&mut self, call: &str) {
        let Some((name, arguments)) = call.split_once('(') else { return };
        let descriptors: Vec<_> =
            arguments.split('<').skip(1).filter_map(|rest| Some(rest.split_once('>')?.0)).collect();
        let is_ledger = descriptors.first().is_some_and(|path| path.ends_with("ledger.db-wal"));
        match name {
            "pwrite64" if is_ledger => self.write_ledger(arguments),
            "fsync" | "fdatasync" if is_ledger => self.is_ledger_dirty = false,
            "write" | "copy_file_range" | "sendfile" => {
                let staged = descriptors.iter().take(2).filter(|path| path.contains("/.semel/staging/"));
                self.files.extend(staged.map(|path| path.to_string()));
            }
            "fsync" | "fdatasync" => {
                self.syncs_of_data += usize::from(self.files.remove(descriptors[0]));
                self.durable.extend(self.names.remove(descriptors[0]).unwrap_or_default());
            }
            "syncfs" => {
                self.syncs_of_data += 1;
                self.files.clear();
            }
            "rename" | "renameat" | "renameat2" | "linkat" => {
                let paths: Vec<_> = arguments.split('"').skip(1).step_by(2).collect();
                let (from, to) = (paths[0], Path::new(paths[1]));
                assert!(!self.files.contains(from), "a name appeared before its bytes were durable: {call}");
                let name = to.file_name().unwrap().to_str().unwrap();
                let never_replaces = call.contains("RENAME_NOREPLACE") || call.starts_with("linkat");
                assert!(never_replaces || !name.ends_with(".pdf"), "it could have replaced a document: {call}");
                assert!(!self.is_ledger_dirty || name.ends_with(".pdf"), "the proof came before the ledger's sync");
                self.names.entry(to.parent().unwrap().display().to_string()).or_default().push(name.into());
            }
            _ => {}
        }
    }

    /// A receipt holds its target as `"scheme":"file","key":"NAME"`, which strace shows with escaped quotes.
    fn write_ledger(&mut self, page: &str) {
        self.is_ledger_dirty = true;
        for rest in page.split(r#"\"file\",\"key\":\""#).skip(1) {
            let Some(name) = rest.get(.."R0000.pdf".len()).filter(|name| name.ends_with(".pdf")) else { continue };
            assert!(self.durable.contains(name), "{name} had a receipt before its name was durable");
            self.receipts.insert(name.into());
        }
    }
}

/// Calls in the order of their starts, but syncs in that of their ends, which is when they count.
pub(crate) fn calls(trace: &str) -> Vec<String> {
    let (mut started, mut calls) = (HashMap::new(), Vec::new());
    for (thread, call) in trace.lines().filter_map(|line| line.split_once(' ')) {
        match call.trim_start().strip_suffix(" <unfinished ...>") {
            Some(start) if start.contains("sync") && !start.contains('"') => drop(started.insert(thread, start)),
            Some(start) => calls.push(start.to_owned()),
            None if call.contains(" resumed>") => calls.extend(started.remove(thread).map(String::from)),
            None => calls.push(call.trim_start().to_owned()),
        }
    }
    calls
}

#[test]
#[ignore = "needs strace"]
fn no_name_comes_before_its_bytes_and_no_receipt_before_its_name() {
    let desk = Desk::with(&records(100));
    let script = format!("strace -f -qq -y -s 70000 -e signal=none -e trace={CALLS} -o trace semel {RENDER}");
    Ran::of(&mut desk.shell(&script)).assert(0, &["100 rendered"]);

    let mut unsynced = Unsynced::default();
    calls(&desk.read("trace")).iter().for_each(|call| unsynced.apply(call));
    assert_eq!(unsynced.receipts.len(), 100);
    assert_eq!(unsynced.durable.len(), 104, "the documents, the marker and the three files of the proof");
    assert!(unsynced.syncs_of_data > 0 && unsynced.files.is_empty() && !unsynced.is_ledger_dirty);
}
