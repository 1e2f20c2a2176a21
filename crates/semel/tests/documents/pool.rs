//! Worker processes: the same bytes as the reference, whatever a record or a worker does.

use std::ffi::OsString;
use std::time::Duration;

use semel_stream::engine::{
    ConcurrentEngine, EngineError, InProcessEngine, InlineExecutor, PoolOptions, ProcessPool, RenderEngine,
};
use semel_stream::{Manifest, code};
use semel_typst::TypstRenderer;
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use crate::support::{Desk, SEMEL, records};

fn manifests(records: &[Value]) -> Vec<Manifest> {
    records.iter().map(|record| Manifest::new("same", "t.typ", to_raw_value(record).unwrap(), "a.pdf")).collect()
}

fn pool_of(options: PoolOptions) -> ConcurrentEngine<ProcessPool> {
    ConcurrentEngine::new(ProcessPool::new(options).unwrap())
}

fn workers(desk: &Desk, count: usize) -> PoolOptions {
    let mut options = PoolOptions::new(SEMEL, [OsString::from("pool-worker"), desk.path("").into()]);
    options.workers = count;
    options
}

/// Each result's bytes, or its code.
fn outcomes(engine: &dyn RenderEngine, records: &[Value]) -> Vec<Result<Vec<u8>, String>> {
    let results = engine.render_batch(&manifests(records)).unwrap().into_iter();
    results.map(|result| result.outcome.map(|document| document.bytes).map_err(|failure| failure.code)).collect()
}

fn reference(desk: &Desk, records: &[Value]) -> Vec<Result<Vec<u8>, String>> {
    let engine = InProcessEngine::new(TypstRenderer::new(desk.path(""), Vec::new()));
    outcomes(&ConcurrentEngine::new(InlineExecutor::new(engine)), records)
}

#[test]
fn the_pool_gives_the_bytes_of_the_inline_executor_in_input_order() {
    let (desk, mut rows) = (Desk::with(&[]), records(12));
    rows[5]["fault"] = json!("fail");
    // Several of these are more than a socket holds, so a parent that wrote while a worker did would deadlock.
    rows.iter_mut().step_by(2).for_each(|row| row["ballast"] = json!("x".repeat(1 << 20)));
    let expected = reference(&desk, &rows);
    assert_eq!(expected.iter().filter(|outcome| outcome.is_ok()).count(), 11);
    assert!(outcomes(&pool_of(workers(&desk, 3)), &rows) == expected);
}

#[test]
fn only_the_record_that_hangs_is_charged() {
    let (desk, mut rows) = (Desk::with(&[]), records(5));
    let mut expected = reference(&desk, &rows);
    (rows[1]["fault"], expected[1]) = (json!("hang"), Err(code::ENGINE_TIMEOUT.into()));
    let mut options = workers(&desk, 1);
    options.timeout = Some(Duration::from_secs(8));
    assert!(outcomes(&pool_of(options), &rows) == expected);
}

#[test]
fn a_program_that_is_no_worker_is_the_engines_fault_and_no_records() {
    for script in ["echo 'no such flag' >&2; exit 3", "yes"] {
        let error = pool_of(PoolOptions::new("/bin/sh", ["-c", script])).render_batch(&manifests(&records(2)));
        let Err(EngineError::Worker(message)) = error else { panic!("{script}: {error:?}") };
        assert!(message.contains(if script == "yes" { "not a frame" } else { "no such flag" }), "{message}");
    }
    assert!(!pool_of(PoolOptions::new("/no/such/program", ["x"])).is_available());
}

/// These look into `/proc`, and only Linux has a memory cap.
#[cfg(target_os = "linux")]
mod linux {
    use rustix::process::{Pid, Signal, kill_process};

    use super::*;
    use crate::support::{RENDER, Ran, status, wait_until};

    #[test]
    fn a_record_that_eats_memory_is_rejected_and_the_rest_finish() {
        let mut rows = records(6);
        rows[2]["fault"] = json!("eat");
        let desk = Desk::with(&rows);
        desk.run(&format!("{RENDER} --max-memory 512")).assert(1, &["5 rendered", "(R0002)", "memory"]);
    }

    #[test]
    fn a_record_that_times_out_has_three_attempts() {
        let desk = Desk::with(&[json!({"id": "slow", "text": "", "fault": "hang"})]);
        desk.run(&format!("{RENDER} --timeout 100ms")).assert(1, &["SPEC-ENGINE-TIMEOUT"]);
        assert!(desk.read("out/semel-rejects.csv").trim_end().ends_with(r#","3""#));
    }

    #[test]
    fn a_worker_that_is_killed_from_outside_is_replaced_and_costs_no_record() {
        let desk = Desk::with(&records(200));
        let running = desk.start(&format!("{RENDER} --jobs 1 --json"));
        wait_until("a document is committed", || !desk.documents("out").is_empty());
        let [worker] = running.children()[..] else { panic!("one job is one worker") };
        kill_process(worker, Signal::KILL).unwrap();
        assert_eq!(running.finish().tally(), [200, 0, 0]);
    }

    #[test]
    fn a_save_during_a_run_reaches_no_worker_however_late_it_starts() {
        // Every record gives the same bytes, as long as the files stay the same.
        let desk = Desk::with(&records(200));
        desk.write("t.typ", "#json(\"data.json\").len() #read(\"terms\" + \".txt\")");
        desk.write("terms.txt", "Net 30");
        let running = desk.start(&format!("{RENDER} --jobs 1 --json"));
        wait_until("a document is committed", || !desk.documents("out").is_empty());
        let [worker] = running.children()[..] else { panic!("one job is one worker") };
        desk.write("t.typ", "");
        desk.write("terms.txt", "Net 3");
        kill_process(worker, Signal::KILL).unwrap();

        assert_eq!(running.finish().tally(), [200, 0, 0]);
        let files = desk.files("out");
        assert!(desk.documents("out").iter().all(|name| files[name] == files["R0000.pdf"]));
    }

    #[test]
    fn a_template_that_cannot_work_stops_the_run_before_its_first_record() {
        let desk = Desk::with(&records(2));
        desk.write("packages/local/a/1.0.0/typst.toml", "[package]\nname='a'\nversion='1.0.0'\nentrypoint='a.typ'");
        desk.write("packages/local/a/1.0.0/a.typ", "#import \"@local/b:1.0.0\"");
        for (template, cause) in [("", "t.typ is empty"), ("#import \"@local/a:1.0.0\"", "@local/b:1.0.0")] {
            desk.write("t.typ", template);
            Ran::of(desk.command(RENDER).env("TYPST_PACKAGE_PATH", desk.path("packages"))).assert(2, &[cause]);
            assert!(!desk.path("out").exists());
        }
    }

    #[test]
    fn a_system_font_is_named_in_the_hint_and_never_used() {
        let desk = Desk::with(&[json!({"id": "a", "text": "张伟"})]);
        desk.write("system/squares.ttf", include_bytes!("../../../semel-typst/tests/renderer/squares.ttf"));
        desk.write("fonts.conf", format!("<fontconfig><dir>{}</dir></fontconfig>", desk.path("system").display()));
        let ran = Ran::of(desk.command(RENDER).env("FONTCONFIG_FILE", desk.path("fonts.conf")));
        ran.assert(1, &["U+5F20", "system/squares.ttf has it"]);
    }

    #[test]
    fn a_worker_does_not_outlive_its_parent_even_while_it_hangs() {
        let mut rows = records(5);
        rows[4]["fault"] = json!("hang");
        let desk = Desk::with(&rows);
        let mut running = desk.start(&format!("{RENDER} --jobs 1 --timeout 1h"));
        wait_until("the first records are committed", || desk.documents("out").len() == 4);
        let [worker] = running.children()[..] else { panic!("one job is one worker") };
        wait_until("the worker is in its loop", || {
            let threads = std::fs::read_dir(format!("/proc/{}/task", worker.as_raw_pid())).unwrap().flatten();
            let ids = threads.filter_map(|thread| Pid::from_raw(thread.file_name().to_str()?.parse().ok()?));
            ids.filter_map(status).any(|(state, _)| state == 'R')
        });
        running.signal(Signal::KILL);
        wait_until("the worker is gone", || status(worker).is_none_or(|(state, _)| state == 'Z'));
    }
}
