//! Alone in its process, because it counts all that the process allocates.
#![allow(clippy::unwrap_used)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};

use semel_stream::{Manifest, Renderer};
use semel_typst::TypstRenderer;

/// Unlike resident memory, this does not move with fragmentation or the page cache.
static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[allow(unsafe_code)]
// SAFETY: every call goes unchanged to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE_BYTES.fetch_add(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Each record has a file of its own, and leaves 16 KiB in Typst's cache and as much in ours if nothing is evicted.
#[test]
fn memory_stays_flat_over_distinct_records_whether_they_render_or_fail() {
    let folder = tempfile::tempdir().unwrap();
    let template = "#let id = json(\"data.json\")\n\
                    #let ballast(id) = \"x\" * 16384 + str(id)\n\
                    #let kept = (ballast(id), read(str(id), encoding: none))\n\
                    #table(columns: 2, \"Number\", str(id))\n\
                    #assert(calc.even(id))";
    fs::write(folder.path().join("main.typ"), template).unwrap();
    let mut renderer = TypstRenderer::new(folder.path(), Vec::new());
    let mut render = |ids: std::ops::Range<u32>, failures_only: bool| {
        for id in ids.filter(|id| !failures_only || id % 2 == 1) {
            fs::write(folder.path().join(id.to_string()), vec![1; 16 << 10]).unwrap();
            let manifest = Manifest::new("job", "main.typ", serde_json::value::to_raw_value(&id).unwrap(), "out.pdf");
            assert_eq!(renderer.render(&manifest).is_ok(), id % 2 == 0);
        }
        LIVE_BYTES.load(Ordering::Relaxed) / 1024
    };

    let warm = render(0..30, false);
    let (mixed, failing) = (render(30..130, false), render(130..330, true));
    assert!(mixed.max(failing) < warm + 256, "{warm} KiB grew to {mixed}, then {failing}");
}
