//! A frame from a client, with the commands that the wire crate parses apart.

use semel_queue::access::Rule;
use semel_wire::command::{self, Command, Extension, Read, Refusal, ReqId, Write};

pub(crate) struct Request {
    pub(crate) id: ReqId,
    pub(crate) asked: Result<Asked, Refusal>,
}

pub(crate) enum Asked {
    Command(Command),
    Extension(Extension),
}

impl Asked {
    pub(crate) fn rule(&self) -> Rule<'_> {
        match self {
            Self::Command(command) => Rule::of(command),
            Self::Extension(command) => Rule::of_extension(command),
        }
    }
}

/// What is answered from a snapshot.
pub(crate) enum Question {
    Command(Read),
    Extension(Extension),
}

impl Request {
    pub(crate) fn parse(body: &[u8]) -> Self {
        let command::Request { id, command } = command::Request::parse(body);
        let extension = |refusal| Extension::parse(body).unwrap_or(Err(refusal)).map(Asked::Extension);
        Self { id, asked: command.map(Asked::Command).or_else(extension) }
    }

    /// Whether it waits for as long as its client leaves replies unread. Such a request keeps little of its frame.
    pub(crate) fn waits_for_its_reader(&self) -> bool {
        match &self.asked {
            Ok(Asked::Command(Command::Read(_) | Command::Write(Write::Pull(_) | Write::WaitJob(..)))) => true,
            Ok(Asked::Extension(command)) => command.only_reads(),
            _ => false,
        }
    }
}
