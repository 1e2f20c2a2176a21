//! Who may do what.
//!
//! The check has two halves. A [`Grant`] is held against a command's [`Rule`], which needs nothing but the command:
//! its role, and the queues that it names. What a command reaches by an id or a listing is known only to the store, so
//! the grant's [`Scope`] goes along with it, by [`Call::within`](crate::Call::within) or [`Host`](crate::Host). The
//! engine then finds no job, schedule, worker or webhook outside that scope.

mod rule;
mod scope;

use std::fmt;

use semel_wire::command::Refusal;
use serde::{Deserialize, Serialize};

use self::rule::Reach;
pub use self::rule::Rule;
pub use self::scope::Scope;

/// How every refusal for want of a role or a queue begins.
pub const FORBIDDEN: &str = "Not permitted";

/// What a token is for. Every role may read, and an admin may do everything.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// Looks, and changes nothing.
    Read,
    /// Adds jobs and schedules.
    Produce,
    /// Takes jobs and settles them.
    Work,
    /// Also deletes and configures.
    Admin,
}

impl Role {
    /// Every role.
    pub const ALL: &[Self] = &[Self::Read, Self::Produce, Self::Work, Self::Admin];

    /// Its name in files and messages.
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Produce => "produce",
            Self::Work => "work",
            Self::Admin => "admin",
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Roles, and the queues in which they hold.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Grant {
    roles: Vec<Role>,
    queues: Scope,
}

impl Grant {
    /// These roles in these queues.
    pub fn new(roles: &[Role], queues: Scope) -> Self {
        Self { roles: Role::ALL.iter().copied().filter(|role| roles.contains(role)).collect(), queues }
    }

    /// The roles that were given.
    pub fn roles(&self) -> &[Role] {
        &self.roles
    }

    /// The queues.
    pub fn queues(&self) -> &Scope {
        &self.queues
    }

    /// Whether it may do what needs `role`.
    pub fn may(&self, role: Role) -> bool {
        self.roles.iter().any(|&held| held == Role::Admin || held == role || role == Role::Read)
    }

    /// Refuses what needs a role that it lacks.
    pub fn check_role(&self, role: Role) -> Result<(), Refusal> {
        if self.may(role) {
            return Ok(());
        }
        let held: Vec<_> = self.roles.iter().map(|role| role.name()).collect();
        Err(forbidden(format_args!("this needs the role {role}, and the token has {}", held.join(" and "))))
    }

    /// Refuses a command that needs another role, or that names a queue outside the scope. The answer does not depend
    /// on what is stored, so it tells nothing about that.
    pub fn check(&self, rule: &Rule<'_>) -> Result<(), Refusal> {
        self.check_role(rule.role)?;
        if self.queues.is_everything() {
            return Ok(());
        }
        let is_outside = |queue: &&str| !self.queues.covers(queue);
        let outside = match rule.reach {
            Reach::Found => None,
            Reach::Queue(queue) => Some(queue).filter(is_outside),
            Reach::Jobs(jobs) => {
                jobs.chunk_by(|job, next| job.queue == next.queue).map(|jobs| &*jobs[0].queue).find(is_outside)
            }
            Reach::Queues([]) | Reach::Everything => {
                return Err(forbidden(format_args!("this names no queue, and the token has only {}", self.queues)));
            }
            Reach::Queues(queues) => queues.iter().map(String::as_str).find(is_outside),
        };
        outside.map_or(Ok(()), |queue| {
            Err(forbidden(format_args!("the queue {queue} is not among the token's, which are {}", self.queues)))
        })
    }
}

pub(crate) fn forbidden(why: fmt::Arguments<'_>) -> Refusal {
    Refusal::new(format!("{FORBIDDEN}: {why}"))
}
