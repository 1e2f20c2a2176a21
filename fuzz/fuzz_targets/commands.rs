//! Any run of requests is parsed and carried out without a panic, and each reply is one well-formed frame.

#![no_main]

use semel_queue::store::{MemoryStore, Store};
use semel_queue::{Answer, Call, Config, Engine, Host};
use semel_wire::command::{Command, Request};
use semel_wire::{frame, msgpack, reply};

/// MessagePack gives this byte no meaning.
const SEPARATOR: u8 = 0xc1;

fn write(engine: &mut Engine, store: &mut MemoryStore, now: i64, mut call: Call) -> Vec<u8> {
    loop {
        let mut batch = engine.begin(store, now, &|_| true).unwrap();
        let answer = batch.apply(&call).unwrap();
        let outcome = batch.finish().unwrap();
        store.commit(&outcome.changes).unwrap();
        match answer {
            Answer::Again(rest) => call = rest,
            Answer::Reply(frame) | Answer::Park { otherwise: frame, .. } => return frame,
            Answer::Silent => panic!("a command got no reply"),
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (config, mut store) = (Config::default(), MemoryStore::default());
    let mut engine = Engine::new(config.clone(), 0);
    for (body, now) in input.split(|&byte| byte == SEPARATOR).zip((1_800_000_000_000..).step_by(7000)) {
        let Request { id, command } = Request::parse(body);
        let reply = match command {
            Err(refusal) => reply::error(&id, refusal.as_str()),
            Ok(Command::Local(_)) => continue,
            Ok(Command::Read(read)) => {
                semel_queue::read(&mut store, now, &config, &Host::default(), &id, &read).unwrap()
            }
            Ok(Command::Write(command)) => write(&mut engine, &mut store, now, Call::new(1, id, command)),
        };
        assert_eq!(frame::body_len(&reply, frame::MAX_BYTES), Ok(Some(reply.len() - frame::HEADER_BYTES)));
        assert!(msgpack::Value::parse(&reply[frame::HEADER_BYTES..]).unwrap().get("ok").is_some());
    }
});
