use semel_stream::ledger::KeySelector;
use semel_stream::{MAX_VARIABLES_BYTES, Manifest, ManifestError};
use serde_json::{Value, json};

fn with(field: &str, value: Value) -> Result<Manifest, serde_json::Error> {
    let mut manifest = json!({"job_id": "job", "template": "a/t.typ", "variables": {}, "output_key": "a.pdf"});
    manifest[field] = value;
    serde_json::from_str(&manifest.to_string())
}

fn fault(field: &str, value: impl Into<Value>) -> Option<ManifestError> {
    with(field, value.into()).unwrap().validate().err()
}

#[test]
fn allowed_values_pass() {
    let cases = [
        ("locale", "de-CH"),
        ("locale", "zh-Hant-TW"),
        ("conformance", "a-2a, ua-1"),
        ("signature", "none"),
        ("date", "2026-12-31"),
    ];
    for (field, value) in cases {
        assert_eq!(fault(field, value), None, "{value}");
    }
    assert_eq!(fault("content_hash", "0f".repeat(32)), None);
    assert_eq!(fault("variables", "x".repeat(MAX_VARIABLES_BYTES - 2)), None);
}

#[test]
fn validation_fails_closed() {
    assert!(matches!(
        fault("variables", "x".repeat(MAX_VARIABLES_BYTES - 1)),
        Some(ManifestError::VariablesTooLarge(_))
    ));
    assert!(matches!(fault("metadata", json!({"a": "x".repeat(70_000)})), Some(ManifestError::MetadataTooLarge(_))));
    assert!(matches!(fault("signature", "pades-b-lta"), Some(ManifestError::Signature(_))));
    assert!(matches!(fault("output_key", "s3://bucket/a.pdf"), Some(ManifestError::OutputKey(_))));
    for profile in ["", "a-9z", "1.7", "a-2b,"] {
        assert!(matches!(fault("conformance", profile), Some(ManifestError::Conformance(_))), "{profile}");
    }
    for locale in ["", "en_US", "e", "de-", "en\"; x"] {
        assert!(matches!(fault("locale", locale), Some(ManifestError::Locale(_))), "{locale}");
    }
    for hash in [String::new(), "0f".repeat(31), "zz".repeat(32)] {
        assert_eq!(fault("content_hash", hash), Some(ManifestError::Digest("content_hash")));
    }
    for template in ["/etc/t.typ", "../t.typ", "a/../../t.typ", "a\\t.typ"] {
        assert!(matches!(fault("template", template), Some(ManifestError::Template(_))), "{template}");
    }
    for field in ["job_id", "idempotency_key", "template"] {
        assert_eq!(fault(field, ""), Some(ManifestError::Name(field)));
    }
    assert!(with("signature_policy", json!("pades")).is_err());
}

#[test]
fn the_key_selector_keeps_pairs_apart() {
    let key = |metadata| KeySelector::default().key_for(&with("metadata", metadata).unwrap());
    assert_eq!(key(json!({"tenant_id": "a:b", "document_id": "c"})), "a%3Ab:c");
    assert_eq!(key(json!({"tenant_id": "a", "document_id": "b:c-é"})), "a:b%3Ac-%C3%A9");
    assert_eq!(key(json!({"tenant_id": "a"})), "job");
}
