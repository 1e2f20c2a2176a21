use std::collections::BTreeMap;

use proptest::prelude::*;
use semel_wire::msgpack::Value;
use semel_wire::payload::{MAX_BYTES, MAX_DEPTH, Payload};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value as Json, json};

const EXACT: i64 = 1 << 53;

fn any_json() -> impl Strategy<Value = Json> {
    let scalar = prop_oneof![
        Just(Json::Null),
        any::<bool>().prop_map(Json::from),
        (-EXACT..=EXACT).prop_map(Json::from),
        any::<i32>().prop_map(|n| Json::from(f64::from(n) + 0.25)),
        r#"["\\0-9é]{0,24}"#.prop_map(Json::from),
    ];
    scalar.prop_recursive(4, 32, 5, |inner| {
        let map = prop::collection::btree_map(".{0,3}", inner.clone(), 0..5).prop_map(Json::from_iter);
        prop_oneof![prop::collection::vec(inner, 0..5).prop_map(Json::from), map]
    })
}

fn has_64_bit_integer(value: Value<'_>) -> bool {
    matches!(value.bytes()[0], 0xcf | 0xd3)
        || value.as_array().unwrap_or_default().any(has_64_bit_integer)
        || value.as_map().unwrap_or_default().any(|(_, value)| has_64_bit_integer(value))
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_json_survives_every_route_without_a_64_bit_integer(value in any_json()) {
        let text = value.to_string();
        let payload = Payload::new(&value).unwrap();
        prop_assert!(!has_64_bit_integer(Value::parse(payload.value().bytes()).unwrap()));
        prop_assert_eq!(&payload.decode::<Json>().unwrap(), &value);
        prop_assert_eq!(&payload.to_json(), &text);
        prop_assert_eq!(&Payload::from_json(&text).unwrap(), &payload);
        prop_assert_eq!(&serde_json::from_str::<Payload>(&text).unwrap(), &payload);
        prop_assert_eq!(&Payload::new(&RawValue::from_string(text).unwrap()).unwrap(), &payload);
        prop_assert_eq!(&Payload::new(&payload).unwrap(), &payload);
    }
}

#[test]
fn integers_beyond_32_bits_travel_as_floats() {
    let marker = |n: i64| Payload::new(&n).unwrap().value().bytes()[0];
    let (low, high) = (i64::from(i32::MIN), i64::from(i32::MAX));
    assert_eq!([low - 1, low, high, high + 1, EXACT].map(marker), [0xcb, 0xd2, 0xce, 0xcb, 0xcb]);
}

#[test]
fn a_value_that_a_peer_would_misread_is_refused_with_its_place() {
    let error = Payload::new(&json!({"lines": [1, {"id": EXACT + 1}]})).unwrap_err().to_string();
    assert!(error.starts_with("lines[1].id: the integer 9007199254740993 is beyond 2^53"), "{error}");
    assert!(
        Payload::new(&(-EXACT - 1)).is_err() && Payload::new(&u128::MAX).is_err() && Payload::new(&i64::MIN).is_err()
    );
    assert!(Payload::new(&[f64::NAN]).is_err() && Payload::new(&f32::INFINITY).is_err());
    assert_eq!(Payload::new(&BTreeMap::from([(1, 2)])).unwrap_err().to_string(), "the map key 1 is not a string");

    for text in ["9007199254740993", "[-9007199254740993]", r#"{"a\\": 100000000000000000001}"#] {
        assert!(Payload::from_json(text).unwrap_err().to_string().contains("beyond 2^53"), "{text}");
    }
    for text in [r#""\" 100000000000000000001""#, "1e300", "0.10000000000000000001", "-9007199254740992"] {
        Payload::from_json(text).unwrap();
    }
}

#[test]
fn depth_and_size_are_bounded() {
    let nested = |levels| (0..levels).fold(json!(1), |inner, _| json!([inner]));
    Payload::new(&nested(MAX_DEPTH)).unwrap();
    assert!(Payload::new(&nested(MAX_DEPTH + 1)).is_err());
    assert!(Payload::from_json(&"[".repeat(100_000)).is_err());
    Payload::new(&"x".repeat(MAX_BYTES - 5)).unwrap();
    assert!(Payload::new(&"x".repeat(MAX_BYTES - 4)).is_err());
}

#[test]
fn rust_types_take_their_json_shape_and_come_back() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Shape {
        Unit,
        Newtype(u128),
        Tuple(char, f32),
        Struct { at: std::net::Ipv4Addr, note: Option<String> },
    }
    let shapes = [
        Shape::Unit,
        Shape::Newtype(1 << 40),
        Shape::Tuple('é', 0.5),
        Shape::Struct { at: [10, 0, 0, 1].into(), note: None },
    ];
    let payload = Payload::new(&shapes).unwrap();
    assert_eq!(payload.to_json(), serde_json::to_string(&shapes).unwrap());
    assert_eq!(payload.decode::<[Shape; 4]>().unwrap(), shapes);
    assert!(payload.decode::<[Shape; 3]>().is_err());
    assert_eq!(Payload::from_json(r#"{"z": 1, "a": 2}"#).unwrap().to_json(), r#"{"z":1,"a":2}"#);
}

#[test]
fn extension_zero_is_null_at_any_depth() {
    let payload = Payload::from(Value::parse(b"\x82\xa1a\xd4\0\0\xa1b\x91\x81\xa1c\xc7\0\0").unwrap());
    assert_eq!(payload.decode::<Json>().unwrap(), json!({"a": null, "b": [{"c": null}]}));
    assert_eq!(payload.to_json(), r#"{"a":null,"b":[{"c":null}]}"#);
    assert!(Payload::from(Value::parse(b"\xd4\x01\0").unwrap()).decode::<Json>().is_err());
}

#[test]
#[ignore = "needs SEMEL_TEST_SHARED"]
fn every_encoding_in_the_public_suite_decodes_to_its_value() {
    let path = std::env::var("SEMEL_TEST_SHARED").unwrap() + "/vectors/msgpack/msgpack-test-suite.json";
    let suite: BTreeMap<String, Vec<BTreeMap<String, Json>>> =
        serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let bytes = |hex: &Json| -> Vec<u8> {
        hex.as_str().unwrap().split_terminator('-').map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect()
    };
    let mut checked = 0;
    for mut case in suite.into_values().flatten() {
        let encodings = case.remove("msgpack").unwrap();
        let (kind, expected) = case.pop_first().unwrap();
        for encoding in encodings.as_array().unwrap() {
            let payload = Payload::from(Value::parse(&bytes(encoding)).unwrap());
            let decoded = payload.decode::<Json>();
            match kind.as_str() {
                "binary" => assert_eq!(payload.decode::<&[u8]>().unwrap(), bytes(&expected)),
                "bignum" if !decoded.as_ref().unwrap().is_f64() => assert_eq!(decoded.unwrap().to_string(), expected),
                "bignum" => assert_eq!(decoded.unwrap().as_f64(), expected.as_str().unwrap().parse().ok()),
                "timestamp" | "ext" => assert!(decoded.is_err()),
                _ => assert_eq!(decoded.unwrap(), expected, "{encoding}"),
            }
            checked += 1;
        }
    }
    assert!(checked > 200, "{checked}");
}
