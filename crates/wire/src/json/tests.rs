use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;

use super::*;

fn any_value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        "(?s).{0,6}".prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 48, 20, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::btree_map("(?s).{0,3}", inner, 0..20).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn reads_what_serde_json_wrote(value in any_value()) {
        let compact = Json::parse(value.to_string()).unwrap();
        let pretty = Json::parse(format!(" {value:#}\n")).unwrap();
        prop_assert_eq!(&pretty.root().to_value(), &value);
        prop_assert_eq!(pretty.root().compact(), value.to_string());
        prop_assert_eq!(compact.root().pretty(), format!("{value:#}"));
        prop_assert_eq!(compact.root().digest(), pretty.root().digest());
        for node in pretty.root().descendants() {
            prop_assert_eq!(node.to_json().root().to_value(), node.to_value());
        }
    }
}

#[test]
fn duplicate_keys_are_found_however_they_are_spelled() {
    let many: String = (0..40).map(|n| format!(r#""k{n}":[{n}],"#)).collect();
    for text in [r#"[{"a":1,"\u0061":2}]"#.to_owned(), format!(r#"{{"a":{{}},{many}"a":0}}"#)] {
        assert_eq!(Json::parse(text).unwrap_err(), JsonError::DuplicateKey("a".into()));
    }
    assert!(Json::parse(r#"{"a":{"a":1},"b":{"a":1}}"#).is_ok());
}

#[test]
fn limits_hold_exactly() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert!(Json::parse(nested(MAX_DEPTH)).is_ok());
    assert_eq!(Json::parse(nested(MAX_DEPTH + 1)).unwrap_err(), JsonError::TooDeep);
    let wide = |items: usize| format!("[{}0]", "0,".repeat(items - 1));
    assert!(Json::parse(wide(MAX_NODES - 1)).is_ok());
    assert_eq!(Json::parse(wide(MAX_NODES)).unwrap_err(), JsonError::TooManyNodes);
}

#[test]
fn what_is_not_json_is_refused() {
    for text in ["", "NaN", "[Infinity]", "01", "[1,]", r#"{"a":1,}"#, "{} {}", "\"\n\"", "+1"] {
        assert!(matches!(Json::parse(text), Err(JsonError::Syntax(_))), "{text}");
    }
}

#[test]
fn digests_ignore_order_but_not_the_last_digit() {
    let digest = |text: &str| Json::parse(text).unwrap().root().digest();
    assert_eq!(digest(r#"{"a":1,"b":"é"}"#), digest(r#"{ "b":"\u00e9", "a":1 }"#));
    assert_ne!(digest("9007199254740993"), digest("9007199254740992"));
}

#[test]
fn a_patch_leaves_the_rest_as_written() {
    let json = Json::parse(r#"{"n":1e400,"keep":{ "x" : 1 },"list":[1,2,3],"old":0}"#).unwrap();
    let root = json.root();
    let mut patch = Patch::new();
    patch.remove(root.get("list").unwrap().items().next().unwrap());
    patch.remove_key(root, "old");
    patch.set(root, "new", "true");
    assert_eq!(patch.render(root), r#"{"n":1e400,"keep":{ "x" : 1 },"list":[2,3],"new":true}"#);
}

#[test]
fn half_a_surrogate_pair_is_mended_only_in_replies() {
    let text = r#""\ud83d\ude00 \\ud83d \ud83d""#;
    assert!(Json::parse(text).is_err());
    assert!(Json::parse_reply(text).unwrap().root().is_str("😀 \\ud83d \u{fffd}"));
}

#[test]
fn a_number_is_judged_as_it_is_written() {
    let number = |text: &str| Json::parse(text).unwrap();
    for text in ["9007199254740993", "9007199254740993.0", "900719925474099.30e1"] {
        assert_eq!(number(text).root().to_value(), 9_007_199_254_740_993u64, "{text}");
    }
    for text in ["50000.0000000000000001", "-1e-400", "1e999", "9007199254740992.5"] {
        assert!(number(text).root().is_misleading_number(), "{text}");
    }
    for text in ["0.1", "-0.0", "0e-9", "7.0", "6.02e23", "123456789012345678901234567890"] {
        assert!(!number(text).root().is_misleading_number(), "{text}");
    }
}
