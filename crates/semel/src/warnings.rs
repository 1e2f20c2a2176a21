//! Shows what the libraries log about connections and leases, in commands that keep no log.

use std::fmt;

use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;

use crate::terminal::say;

pub(crate) fn show() {
    let targets = Targets::new().with_targets([("semel_once", Level::WARN), ("semel_stream", Level::WARN)]);
    tracing_subscriber::registry().with(Warnings.with_filter(targets)).init();
}

struct Warnings;

impl<S: Subscriber> Layer<S> for Warnings {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = "warning".to_owned();
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| line += &format!(": {value:?}"));
        say(&line);
    }
}
