//! Single records, asked of a server.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::{KEYS, World};
use crate::simulation::runner::{Mishap, Runner};

impl World {
    /// A server, and up to three records for it, which may be the same.
    fn order(&mut self) -> (Runner, Vec<String>) {
        let mut runner = self.runner(true);
        runner.spec.overwrite = false;
        let count = self.random.usize(1..=3);
        let records: Vec<_> = (0..count).map(|_| self.records[self.random.usize(..KEYS.len())].to_string()).collect();
        self.model().tell(format!("requests {:?} {:?} {records:?}", runner.printer, runner.spec.finish));
        (runner, records)
    }

    /// After an accident the server may be started again, and asked for nothing.
    pub(super) fn request(&mut self) {
        let (runner, records) = self.order();
        let mishap = match self.random.u8(..6) {
            0 | 1 => Mishap::Crash(self.random.usize(..16)),
            2 => Mishap::LedgerDown(self.random.usize(..30)),
            _ => Mishap::None,
        };
        let is_undisturbed = matches!(mishap, Mishap::None);
        let is_answered = runner.serve(mishap, &records);
        let is_whole = self.model().is_ledger_whole;
        self.model().expect(is_answered || !is_undisturbed || !is_whole, || "an undisturbed request failed".into());
        if is_undisturbed || self.random.bool() {
            runner.serve(Mishap::None, &[]);
            if is_whole && self.out.join("semel-report.json").exists() {
                self.verify();
            }
        }
    }

    /// They come while the run stands still, and are served when it makes way or has ended.
    pub(super) fn request_during_a_run(&mut self) {
        let (runner, (server, records)) = (self.runner(false), self.order());
        let (started, serving) = mpsc::channel();
        let ask = move || {
            server.model.lock().unwrap().note("request during a run");
            started.send(thread::spawn(move || server.serve(Mishap::None, &records))).unwrap();
            // Long enough, as a rule, for the server to be waiting and for the run to look.
            thread::sleep(Duration::from_millis(30));
        };
        self.model().tell(format!("run {}", super::describe(&runner)));
        let result = runner.run(Mishap::Meanwhile(self.random.usize(..16), Box::new(ask)));
        let is_answered = serving.try_iter().all(|thread| thread.join().unwrap());
        if self.model().is_ledger_whole {
            let is_done = is_answered && matches!(result, Some(Ok(_)));
            self.model().expect(is_done, || "a run and a server did not both get their turns".into());
            self.verify();
        }
    }
}
