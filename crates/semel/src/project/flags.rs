//! The flags of `semel render` as data, so that each is also a key of the project file and a flag of `semel run`.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::sync::LazyLock;

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, ValueHint, value_parser};

use crate::render;

static RENDER: LazyLock<Command> = LazyLock::new(|| render::Args::augment_args(Command::new("render")));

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
    pub(super) fn all() -> impl Iterator<Item = Self> {
        RENDER.get_arguments().map(Self)
    }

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

// The values of some flags, by their names. A switch has `true` or `false`. As a doc comment this would be help text.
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

    /// What `semel render` makes of these flags.
    pub(super) fn parse(&self) -> Result<render::Args, String> {
        let (mut words, mut operands) = (Vec::<OsString>::new(), Vec::new());
        for flag in Flag::all() {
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
        let matches = RENDER.clone().no_binary_name(true).try_get_matches_from(words);
        matches.and_then(|matches| render::Args::from_arg_matches(&matches)).map_err(|error| {
            // What follows the first paragraph is the usage of the other command.
            let message = error.to_string();
            message.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default().into()
        })
    }
}

impl FromArgMatches for Settings {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |flag: Flag| Some((flag.name(), matches.get_many::<OsString>(flag.name())?.cloned().collect()));
        Ok(Self(Flag::all().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = self.overridden_by(&Self::from_arg_matches(matches)?);
        Ok(())
    }
}

impl Args for Settings {
    fn augment_args(command: Command) -> Command {
        command.args(Flag::all().map(Flag::as_override))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
