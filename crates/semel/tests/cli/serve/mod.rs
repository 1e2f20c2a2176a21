//! `semel serve`, seen from a socket.

mod auth;
mod bad_input;
mod durability;
mod files;
mod full_disk;
mod memory;
mod peers;
mod postgres;
mod script;
pub(crate) mod stream;
mod surface;
mod upgrades;
mod variables;
mod waiting;
mod webhooks;

use crate::harness;
