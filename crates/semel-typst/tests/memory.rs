//! Alone in its process, because it measures the process.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

use std::fs;

use semel_stream::{Manifest, Renderer};
use semel_typst::TypstRenderer;

fn resident_mib() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() / 1024
}

/// Each record has a file of its own, and leaves 256 KiB in Typst's cache and as much in ours if nothing is evicted.
#[test]
fn memory_stays_flat_over_distinct_records_whether_they_render_or_fail() {
    let folder = tempfile::tempdir().unwrap();
    let template = "#let id = json(\"data.json\")\n\
                    #let ballast(id) = \"x\" * 262144 + str(id)\n\
                    #let kept = (ballast(id), read(str(id), encoding: none))\n\
                    #assert(calc.even(id))";
    fs::write(folder.path().join("main.typ"), template).unwrap();
    let mut renderer = TypstRenderer::new(folder.path(), Vec::new());
    let mut render = |ids: std::ops::Range<u32>, failures_only: bool| {
        for id in ids.filter(|id| !failures_only || id % 2 == 1) {
            fs::write(folder.path().join(id.to_string()), vec![1; 256 << 10]).unwrap();
            let manifest = Manifest::new("job", "main.typ", serde_json::value::to_raw_value(&id).unwrap(), "out.pdf");
            assert_eq!(renderer.render(&manifest).is_ok(), id % 2 == 0);
        }
        resident_mib()
    };

    let warm = render(0..30, false);
    let (mixed, failing) = (render(30..130, false), render(130..330, true));
    assert!(mixed.max(failing) < warm + 10, "{warm} MiB grew to {mixed}, then {failing}");
}
