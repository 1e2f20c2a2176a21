//! Clients that hold on to the memory of a broker.

use std::io::Write;
use std::net::TcpStream;

use serde_json::json;

use super::harness::{Server, eventually, request, socket};

const MIB: usize = 1 << 20;

/// Announces the largest frame, and sends so much of it.
fn unfinished(server: &Server, bytes: usize) -> TcpStream {
    let mut stream = socket(server.address);
    stream.write_all(&(64 * MIB as u32).to_be_bytes()).unwrap();
    stream.write_all(&vec![0; bytes]).unwrap();
    stream
}

fn is_open(stream: &TcpStream) -> bool {
    stream.set_nonblocking(true).unwrap();
    stream.peek(&mut [0]).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
}

#[test]
fn frames_that_are_only_announced_take_no_room() {
    let server = Server::start(&[]);
    let idlers = [0, 0, 0, 0, 100_000, 100_000, 100_000, 100_000].map(|bytes| unfinished(&server, bytes));
    let mut client = server.connect();
    client.ok("Count", json!({"queue": "q"}));
    for bytes in [20_000, MIB] {
        client.push("q", json!("x".repeat(bytes)));
    }
    assert!(idlers.iter().all(is_open), "the pushes had to wait until an idler was cut off");
}

#[test]
fn frames_that_stall_near_their_end_give_way_to_others() {
    let server = Server::start(&[]);
    let _stalled = [(); 4].map(|()| unfinished(&server, 64 * MIB - 1));
    let mut client = server.connect();
    eventually("one is cut off for a push", || {
        client.push("q", json!("x".repeat(200_000)));
        server.log().contains("unfinished frame holds up others")
    });
}

#[test]
#[cfg(target_os = "linux")]
fn the_memory_of_replies_that_nobody_read_is_given_back() {
    let server = Server::start(&[]);
    let resident = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid().as_raw_nonzero())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
        line.split_whitespace().next().unwrap().parse::<usize>().unwrap() * 1024
    };
    let id = server.connect().push("q", json!("x".repeat(9 * MIB)));
    let (before, mut deaf) = (resident(), [(); 30].map(|()| socket(server.address)));
    deaf.iter_mut().for_each(|stream| stream.write_all(&request("GetJob", "get", json!({"id": id}))).unwrap());
    deaf.iter().for_each(|stream| assert_eq!(stream.peek(&mut [0]).unwrap(), 1));
    assert!(resident() > before + 150 * MIB);
    drop(deaf);
    eventually("the memory is back", || resident() < before + 100 * MIB);
}
