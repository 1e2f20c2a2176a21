//! The flags of each step as data, so that each is also a key of the project file and a flag of `semel run`.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::marker::PhantomData;
use std::sync::LazyLock;

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, ValueHint, value_parser};

use crate::deliver::{bundle, send};
use crate::render;

/// What `send` and `bundle` take over from their set.
const INHERITED: [&str; 6] = ["out", "state", "only", "json", "keep-going", "date-order"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step {
    Render,
    Send,
    Bundle,
}

impl Step {
    pub(super) const ALL: [Self; 3] = [Self::Render, Self::Send, Self::Bundle];

    fn command(self) -> &'static Command {
        static COMMANDS: LazyLock<[Command; 3]> = LazyLock::new(|| {
            [
                render::Args::augment_args(Command::new("render")),
                send::Args::augment_args(Command::new("send")),
                bundle::Args::augment_args(Command::new("bundle")),
            ]
        });
        &COMMANDS[self as usize]
    }

    pub(super) fn name(self) -> &'static str {
        self.command().get_name()
    }

    pub(super) fn flags(self) -> impl Iterator<Item = Flag> {
        self.command().get_arguments().map(Flag)
    }

    pub(super) fn knows(self, name: &str) -> bool {
        self.flags().any(|flag| flag.name() == name)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Flag(&'static Arg);

/// What a flag's value is, as the placeholder in its help tells.
pub(super) enum Kind {
    Switch,
    /// Starts with a path, unless it is a URL.
    Path,
    Command,
    Text,
}

impl Flag {
    pub(super) fn name(self) -> &'static str {
        self.0.get_long().unwrap_or(self.0.get_id().as_str())
    }

    pub(super) fn is_repeatable(self) -> bool {
        matches!(self.0.get_action(), ArgAction::Append)
    }

    pub(super) fn kind(self) -> Kind {
        match self.placeholder() {
            _ if !self.0.get_action().takes_values() => Kind::Switch,
            _ if self.0.get_value_hint() == ValueHint::AnyPath => Kind::Path,
            name if name.starts_with("FILE") || name.starts_with("DIR") => Kind::Path,
            "COMMAND" => Kind::Command,
            _ => Kind::Text,
        }
    }

    fn placeholder(self) -> &'static str {
        self.0.get_value_names().and_then(<[_]>::first).map_or("VALUE", |name| name.as_str())
    }

    /// The same flag without its default and its rules, which hold only for the file and the flags together.
    fn as_override(self) -> Arg {
        let arg = Arg::new(self.name())
            .long(self.name())
            .short(self.0.get_short())
            .help(self.0.get_help().cloned().unwrap_or_default())
            .help_heading(self.0.get_help_heading())
            .hide(self.0.is_hide_set())
            .value_parser(value_parser!(OsString))
            .action(if self.is_repeatable() { ArgAction::Append } else { ArgAction::Set });
        match self.kind() {
            Kind::Switch => arg.value_name("false").num_args(0..=1).require_equals(true).default_missing_value("true"),
            _ => arg.value_name(self.placeholder()).value_hint(self.0.get_value_hint()),
        }
    }
}

/// The values of some flags, by their names. A switch has `true` or `false`.
#[derive(Clone, Default)]
pub(super) struct Settings(BTreeMap<&'static str, Vec<OsString>>);

impl Settings {
    pub(super) fn set(&mut self, flag: Flag, values: Vec<OsString>) {
        self.0.insert(flag.name(), values);
    }

    pub(super) fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.first()?.to_str()
    }

    pub(super) fn overridden_by(&self, other: &Self) -> Self {
        Self(self.0.clone().into_iter().chain(other.0.clone()).collect())
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.keys().copied()
    }

    pub(super) fn filtered(&self, keeps: impl Fn(&str) -> bool) -> Self {
        Self(self.0.clone().into_iter().filter(|(name, _)| keeps(name)).collect())
    }

    pub(super) fn inherited_from(set: &Self) -> Self {
        set.filtered(|name| INHERITED.contains(&name))
    }

    /// What `step`, whose flags are `A`, makes of those that it knows.
    pub(super) fn parse<A: FromArgMatches>(&self, step: Step) -> Result<A, String> {
        let (mut words, mut operands) = (Vec::<OsString>::new(), Vec::new());
        for flag in step.flags() {
            let (name, values) = (flag.name(), self.0.get(flag.name()));
            if values.is_none() && flag.0.is_required_set() {
                return Err(format!("it has no `{name}`; add that key, or pass --{name}"));
            }
            for value in values.into_iter().flatten() {
                match flag.kind() {
                    _ if flag.0.is_positional() => operands.push(value.clone()),
                    Kind::Switch if value == "false" => {}
                    Kind::Switch if value == "true" => words.push(format!("--{name}").into()),
                    _ => words.push([OsStr::new(&format!("--{name}")), value.as_os_str()].join(OsStr::new("="))),
                }
            }
        }
        let words = words.into_iter().chain(["--".into()]).chain(operands);
        let matches = step.command().clone().no_binary_name(true).try_get_matches_from(words);
        matches.and_then(|matches| A::from_arg_matches(&matches)).map_err(|error| {
            // What follows the first paragraph is the usage of the other command.
            let message = error.to_string();
            message.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default().into()
        })
    }
}

/// Some of the steps' flags.
pub(super) trait Flags {
    fn flags() -> Vec<Flag>;
}

// Those of `F` that were given on the command line. As a doc comment this would be help text.
pub(super) struct Overrides<F>(pub Settings, PhantomData<F>);

impl<F: Flags> FromArgMatches for Overrides<F> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |flag: Flag| Some((flag.name(), matches.get_many::<OsString>(flag.name())?.cloned().collect()));
        Ok(Self(Settings(F::flags().into_iter().filter_map(given).collect()), PhantomData))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0 = self.0.overridden_by(&Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}

impl<F: Flags> Args for Overrides<F> {
    fn augment_args(command: Command) -> Command {
        command.args(F::flags().into_iter().map(Flag::as_override))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
