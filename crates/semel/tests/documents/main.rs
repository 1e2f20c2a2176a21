//! `semel render` and the commands around it, run as a user runs them.
#![allow(clippy::unwrap_used, reason = "in a test's helpers too, a panic is the report")]

mod archive;
mod bad_input;
mod buckets;
mod bundle;
mod chaos;
mod corrections;
mod crashes;
mod delivery;
mod exports;
mod finishing;
mod first_run;
mod fleet;
mod judged;
mod mail;
mod manifests;
mod mishaps;
mod month;
mod numbers;
mod ownership;
mod packages;
mod pool;
mod previews;
mod proof;
mod python;
mod send;
mod servers;
mod smtp;
mod sources;
mod support;
mod surveys;
mod template_values;
mod trace;
mod tutorial;
mod upgrades;
mod warnings;
