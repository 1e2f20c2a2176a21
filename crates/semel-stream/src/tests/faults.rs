//! Every step that writes fails in turn, before and after it takes effect.

use std::fs::File;
use std::io;
use std::path::Path;

use super::*;
use crate::commit::disk::{Disk, RealDisk};
use crate::ledger::{Book, LedgerError, MemoryStore, RunId, Store, StoredReceipt, Table, Writes};
use crate::record::Sums;
use crate::run::Unrecorded;

/// Counts down the moments at which a step can fail. From zero on every step fails, as if the process were gone.
#[derive(Clone)]
struct Fuse(Arc<Mutex<Option<usize>>>);

impl Fuse {
    fn new(moments: usize) -> Self {
        Self(Arc::new(Mutex::new(Some(moments))))
    }

    fn has_blown(&self) -> bool {
        self.0.lock().unwrap().is_none()
    }

    fn around<T>(&self, step: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let tick = || {
            let mut left = self.0.lock().unwrap();
            *left = left.and_then(|left| left.checked_sub(1));
            left.map(drop).ok_or(io::Error::from(io::ErrorKind::StorageFull))
        };
        tick().and_then(|()| step()).and_then(|value| tick().map(|()| value))
    }
}

/// The syncs themselves are left out: nothing here loses power, and a trace of the real program checks their order.
impl Disk for Fuse {
    fn write(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        self.around(|| RealDisk.write(path, content))
    }

    fn sync_files(&self, _: &File, _: &[PathBuf]) -> io::Result<()> {
        self.around(|| Ok(()))
    }

    fn rename(&self, from: &Path, to: &Path, may_replace: bool) -> io::Result<()> {
        self.around(|| RealDisk.rename(from, to, may_replace))
    }

    fn sync_folder(&self, _: &Path) -> io::Result<()> {
        self.around(|| Ok(()))
    }
}

/// A store that outlives each run.
struct FusedStore(Arc<Mutex<MemoryStore>>, Fuse);

impl Store for FusedStore {
    fn is_durable(&self) -> bool {
        true
    }

    fn turn_to(&mut self, book: Book) {
        self.0.lock().unwrap().turn_to(book);
    }

    fn receipts(&mut self, keys: &[&str]) -> Result<Vec<Option<StoredReceipt>>, LedgerError> {
        self.0.lock().unwrap().receipts(keys)
    }

    fn get(&mut self, table: Table, keys: &[&str]) -> Result<Vec<Option<String>>, LedgerError> {
        self.0.lock().unwrap().get(table, keys)
    }

    fn scan(&mut self, table: Table, from: &str, limit: u32) -> Result<Vec<(String, String)>, LedgerError> {
        self.0.lock().unwrap().scan(table, from, limit)
    }

    fn count(&mut self, table: Table) -> Result<u64, LedgerError> {
        self.0.lock().unwrap().count(table)
    }

    fn write(&mut self, writes: &Writes, epoch: Option<&str>) -> Result<(), LedgerError> {
        let written = self.1.around(|| self.0.lock().unwrap().write(writes, epoch).map_err(io::Error::other));
        written.map_err(|error| LedgerError::Storage { location: "test".into(), source: error.into() })
    }
}

struct Rig {
    office: Office,
    store: Arc<Mutex<MemoryStore>>,
}

impl Rig {
    fn new() -> Self {
        Self { office: Office::new(), store: Arc::default() }
    }

    fn run_until(&mut self, fuse: &Fuse, records: &[Value], overwrite: bool) -> Result<Summary, RunError> {
        let options = RunOptions {
            run_id: Some(RunId::of(Digest::of(json!([records, overwrite]).to_string()))),
            overwrite,
            sums: Some(Sums::new(vec!["amount".into()], None)),
            delivery: Some(Unrecorded::Refuse),
            ..plain()
        };
        let mut ledger = Ledger::over(FusedStore(self.store.clone(), fuse.clone()));
        self.office.run_on(&self.office.folder().with_disk(fuse.clone()), &mut ledger, items(records), &options)
    }

    fn run(&mut self, records: &[Value], overwrite: bool) -> Summary {
        self.run_until(&Fuse::new(usize::MAX), records, overwrite).unwrap()
    }

    fn state(&self) -> serde_json::Map<String, Value> {
        Ledger::over(FusedStore(self.store.clone(), Fuse::new(usize::MAX))).state().snapshot().unwrap()
    }

    /// Every file, what was offered for delivery, the keyed state, and whatever is left in staging.
    fn outcome(&mut self) -> impl PartialEq + std::fmt::Debug + use<> {
        self.office.heard.offered.sort();
        (
            self.office.files(),
            self.office.heard.offered.clone(),
            self.state(),
            fs::read_dir(self.office.path(".semel/staging")).unwrap().count(),
        )
    }
}

/// Calls `after` with a rig on which `records` was cut short, once for each moment at which it can be.
fn at_every_fault(before: &[Value], records: &[Value], mut after: impl FnMut(Rig)) {
    for moments in 0.. {
        let (mut rig, fuse) = (Rig::new(), Fuse::new(moments));
        rig.run(before, false);
        let result = rig.run_until(&fuse, records, !before.is_empty());
        assert_eq!(result.is_err(), fuse.has_blown());
        if result.is_ok() {
            return assert!(moments > 40, "only {moments} moments were tried");
        }
        after(rig);
    }
}

fn corrected() -> Vec<Value> {
    let mut records = invoices(7);
    records[1]["amount"] = json!("500");
    records[2]["name"] = json!("moved/I0002");
    records[4]["fault"] = json!("no");
    records
}

#[test]
fn a_first_run_resumes_to_the_same_files_after_any_fault() {
    let mut undisturbed = Rig::new();
    undisturbed.run(&corrected(), false);
    let whole = undisturbed.office.files();
    at_every_fault(&[], &corrected(), |mut rig| {
        for (name, content) in rig.office.files().iter().filter(|(name, _)| name.ends_with(".pdf")) {
            assert_eq!(&whole[name], content);
        }
        rig.run(&corrected(), false);
        assert_eq!(rig.outcome(), undisturbed.outcome());
    });
}

#[test]
fn a_correction_resumes_to_the_same_files_after_any_fault() {
    let mut undisturbed = Rig::new();
    undisturbed.run(&invoices(4), false);
    undisturbed.run(&corrected(), true);
    let state = undisturbed.state();
    assert_eq!(["all", "I0000", "I0001"].map(|key| state[key].clone()), [8, 1, 2].map(Value::from));
    at_every_fault(&invoices(4), &corrected(), |mut rig| {
        rig.run(&corrected(), true);
        assert_eq!(rig.outcome(), undisturbed.outcome());
    });
}

#[test]
fn the_old_input_cannot_undo_a_correction_that_was_cut_short() {
    at_every_fault(&invoices(4), &corrected(), |mut rig| {
        let before = rig.office.files()["I0001.pdf"].clone();
        let summary = rig.run(&invoices(2), false);
        assert_eq!(rig.office.files()["I0001.pdf"], before);
        assert_eq!(summary.counts.altered, u64::from(before.contains("500")));
        let found = crate::audit::verify(&rig.office.folder()).unwrap();
        assert!(found.missing.is_empty() && found.altered.is_empty(), "{found:?}");
    });
}
