//! The commands that talk to a broker, typed into a shell.

mod cron;
mod job;
mod push;
mod queue;
mod shell;
mod step;
mod token;
mod usage;
mod why;
mod work;
