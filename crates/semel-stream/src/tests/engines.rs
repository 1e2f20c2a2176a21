use super::*;
use crate::engine::{
    Completed, ConcurrentEngine, EngineError, Executor, InlineExecutor, RenderEngine, RenderStatus, Unit,
};

fn inline() -> InlineExecutor<InProcessEngine<Printer>> {
    InlineExecutor::new(InProcessEngine::new(Printer::default()))
}

/// The inline executor, with its answers tampered with.
struct Tampered(fn(&mut Vec<Completed>));

impl Executor for Tampered {
    fn execute(&self, units: Vec<Unit>) -> Result<Vec<Completed>, EngineError> {
        inline().execute(units).map(|mut answers| {
            self.0(&mut answers);
            answers
        })
    }

    fn max_batch_size(&self) -> usize {
        3
    }

    fn is_available(&self) -> bool {
        true
    }
}

#[test]
fn one_bad_record_never_stops_its_batch() {
    let records = [
        json!({"id": "a", "fault": "no"}),
        json!({"id": "a", "fault": "panic"}),
        json!({"id": "../a"}),
        json!({"id": "a", "fault": "timeout"}),
        json!({"id": "a"}),
    ];
    let results = ConcurrentEngine::new(inline()).render_batch(&records.each_ref().map(manifest)).unwrap();
    let codes: Vec<_> =
        results.iter().map(|result| result.outcome.as_ref().err().map(|failure| &*failure.code)).collect();
    let expected = ["SPEC-RENDER-EXCEPTION", "SPEC-RENDER-EXCEPTION", "SPEC-MANIFEST-INVALID", "SPEC-ENGINE-TIMEOUT"];
    assert_eq!(codes, [&expected.map(Some)[..], &[None]].concat());
    let retryable: Vec<_> = results.iter().map(|result| result.status().is_retryable()).collect();
    assert_eq!(retryable, [false, false, false, true, false]);
    assert_eq!(results[4].status(), RenderStatus::Rendered);
}

#[test]
fn results_are_matched_by_index_and_checked() {
    let manifests = [1, 2, 3].map(|n| manifest(&json!({"id": "same", "n": n})));
    let render = |tamper| ConcurrentEngine::new(Tampered(tamper)).render_batch(&manifests);
    let bytes =
        |tamper| render(tamper).unwrap().into_iter().map(|result| result.outcome.unwrap().bytes).collect::<Vec<_>>();
    assert_eq!(bytes(|answers| answers.reverse()), bytes(|_| ()));
    assert!(matches!(render(|answers| answers[0].index = 3), Err(EngineError::UnknownUnit(3))));
    assert!(matches!(render(|answers| answers[0].index = 1), Err(EngineError::DuplicateResult(1))));
    assert!(matches!(render(|answers| drop(answers.remove(1))), Err(EngineError::MissingResult(1))));
    let corrupt = render(|answers| answers[2].result.outcome.as_mut().unwrap().bytes.push(0));
    assert!(matches!(corrupt, Err(EngineError::Corrupt(2))));
}

#[test]
fn batch_sizes_are_enforced() {
    let engine = || InProcessEngine::new(Printer::default());
    assert!(matches!(engine().with_max_batch_size(0), Err(EngineError::Zero(_))));
    let two = [(); 2].map(|()| manifest(&json!({"id": "a"})));
    assert!(matches!(engine().with_max_batch_size(1).unwrap().render_batch(&two), Err(EngineError::BatchTooLarge(2))));
}
