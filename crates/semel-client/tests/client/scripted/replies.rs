//! What the client makes of replies.

use semel_client::{Connection, Error, JobInfo, NewJob};
use serde_json::{Value, json};

use super::{Server, exchange, framed, job};

async fn info(broker: Connection) -> Result<Option<JobInfo>, Error> {
    broker.job("1").info().await
}

fn is_protocol<T>((_, result): (Value, Result<T, Error>)) -> bool {
    matches!(result, Err(Error::Protocol { .. }))
}

#[tokio::test]
async fn only_not_found_becomes_none() {
    assert!(exchange(info, json!({"error": "Job not found"})).await.1.unwrap().is_none());
    for error in ["Internal server error", "Table not found", "Job not found or cannot be updated"] {
        assert!(matches!(exchange(info, json!({"error": error})).await.1, Err(Error::Refused { .. })), "{error}");
    }
    assert!(matches!(exchange(info, json!({"error": "Not authenticated"})).await.1, Err(Error::Auth(_))));
    for fields in [json!({}), json!({"job": null}), json!({"job": []}), json!({"job": {"id": 1}}), json!({"error": 7})]
    {
        assert!(is_protocol(exchange(info, fields).await));
    }

    let server = Server::start().await;
    let hang_up = async { server.accept().await.expect("GetJob").await };
    assert!(matches!(tokio::join!(info(server.connection()), hang_up).0, Err(Error::Disconnected { .. })));
}

#[tokio::test]
async fn each_command_has_its_own_envelope() {
    let paused = async |broker: Connection| broker.queue::<()>("q").is_paused().await;
    assert!(exchange(paused, json!({"paused": true})).await.1.unwrap());
    assert!(is_protocol(exchange(paused, json!({"data": {"paused": true}})).await));

    let progress = async |broker: Connection| broker.job("1").progress().await;
    assert_eq!(exchange(progress, json!({"progress": 40})).await.1.unwrap().unwrap().percent, 40.0);
    assert!(is_protocol(exchange(progress, json!({"data": {"progress": 40}})).await));

    macro_rules! under_data {
        ($key:literal: $empty:tt, |$broker:ident| $call:expr) => {
            let call = async |$broker: Connection| $call.await;
            assert!(exchange(call, json!({"data": {$key: $empty}})).await.1.unwrap().is_empty());
            assert!(is_protocol(exchange(call, json!({$key: $empty})).await));
        };
    }
    under_data!("logs": [], |broker| broker.job("1").logs());
    under_data!("workers": [], |broker| broker.workers());
    under_data!("webhooks": [], |broker| broker.webhooks());
    under_data!("values": {}, |broker| broker.job("1").children_results::<Value>());

    let holder = async |broker: Connection| broker.queue::<()>("q").deduplication_holder("k").await;
    assert_eq!(exchange(holder, json!({"data": {"jobId": null}})).await.1.unwrap(), None);
    assert!(is_protocol(exchange(holder, json!({})).await));
}

#[tokio::test]
async fn a_bulk_reply_must_have_an_id_for_every_job() {
    let add = async |broker: Connection| broker.queue("q").add_bulk([NewJob::new("a", 1), NewJob::new("b", 2)]).await;
    for ids in [json!(["1"]), json!(["1", "2", "3"]), json!(["1", null]), json!({"0": "1", "1": "2"}), json!(null)] {
        assert!(is_protocol(exchange(add, json!({"ids": ids})).await));
    }
}

#[tokio::test]
async fn only_a_job_without_a_name_is_unwrapped() {
    let mut named = job("1");
    named["data"] = json!({"name": "mine", "n": 1});
    let read = exchange(info, json!({"job": named})).await.1.unwrap().unwrap();
    assert_eq!((read.name.as_str(), read.data.decode::<Value>().unwrap()), ("n", json!({"name": "mine", "n": 1})));

    named.as_object_mut().unwrap().remove("name");
    let read = exchange(info, json!({"job": named})).await.1.unwrap().unwrap();
    assert_eq!((read.name.as_str(), read.data.decode::<Value>().unwrap()), ("mine", json!({"n": 1})));
}

#[tokio::test]
async fn an_undefined_result_is_none_and_a_nil_one_is_a_result() {
    let cases = [(&b"\xd4\0\0"[..], None), (b"\xc0", Some(json!(null))), (b"\x91\xd4\0\0", Some(json!([null])))];
    for (encoded, expected) in cases {
        let server = Server::start().await;
        let serve = async {
            let mut peer = server.accept().await;
            peer.expect("GetResult").await;
            peer.send_bytes(&framed(&[b"\x83\xa2ok\xc3\xa5reqId\xa11\xa6result", encoded].concat())).await;
        };
        let job = server.connection().job("1");
        assert_eq!(tokio::join!(job.result::<Value>(), serve).0.unwrap(), expected);
    }
}
