//! `semel serve`, seen from a socket.

mod auth;
mod bad_input;
mod durability;
mod files;
mod harness;
mod peers;
mod postgres;
mod waiting;
mod webhooks;
