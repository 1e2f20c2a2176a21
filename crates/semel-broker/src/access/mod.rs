//! Who is asking. The rules of what they may do are in [`semel_queue::access`].

mod file;
mod tokens;

use std::fmt;
use std::sync::Arc;

pub(crate) use semel_queue::access::FORBIDDEN;
use semel_queue::access::{Grant, Role, Rule, Scope};
use semel_wire::command::Refusal;
use tokio_util::sync::CancellationToken;

pub(crate) use self::file::looks_named;
pub use self::file::{NamedToken, Permissions, TokenError, TokenFile};
pub(crate) use self::tokens::Tokens;

/// The sender of a request, as its token names it.
#[derive(Clone)]
pub struct Caller(Arc<Identity>);

struct Identity {
    name: String,
    grant: Grant,
    sets: Scope,
    /// Only a named token can be revoked.
    revoked: Option<CancellationToken>,
}

impl Caller {
    /// `name` is one that no named token can have.
    fn with_full_access(name: &str) -> Self {
        let grant = Grant::new(&[Role::Admin], Scope::default());
        Self(Arc::new(Identity { name: name.into(), grant, sets: Scope::default(), revoked: None }))
    }

    fn named(NamedToken { name, permissions, .. }: &NamedToken) -> Self {
        let (grant, sets) =
            (Grant::new(&permissions.roles, Scope::of(&permissions.queues)), Scope::of(&permissions.sets));
        Self(Arc::new(Identity { name: name.clone(), grant, sets, revoked: Some(CancellationToken::new()) }))
    }

    /// The token's name. It is `(unnamed)` for one of [`Options::tokens`](crate::Options::tokens), and `(anonymous)`
    /// on a broker that asks for none.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Whether it may do what needs `role`.
    pub fn may(&self, role: Role) -> bool {
        self.0.grant.may(role)
    }

    /// Whether its roles hold in this queue.
    pub fn sees_queue(&self, name: &str) -> bool {
        self.0.grant.queues().covers(name)
    }

    /// Whether its roles hold in this document set.
    pub fn sees_set(&self, name: &str) -> bool {
        self.0.sets.covers(name)
    }

    pub(crate) fn grant(&self) -> &Grant {
        &self.0.grant
    }

    pub(crate) fn sets(&self) -> &Scope {
        &self.0.sets
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Whether its token has been revoked, or given other permissions, since it was admitted.
    pub(crate) fn is_revoked(&self) -> bool {
        self.0.revoked.as_ref().is_some_and(CancellationToken::is_cancelled)
    }

    /// Waits until [`is_revoked`](Self::is_revoked).
    pub(crate) async fn revoked(&self) {
        match &self.0.revoked {
            Some(revoked) => revoked.cancelled().await,
            None => std::future::pending().await,
        }
    }

    fn revoke(&self) {
        self.0.revoked.iter().for_each(CancellationToken::cancel);
    }

    /// Checks a wire command.
    pub(crate) fn permit_command(&self, rule: &Rule<'_>) -> Result<(), Refusal> {
        let verdict = self.0.grant.check(rule);
        self.record(rule.change(), [rule.queue(), None, rule.subject()], verdict)
    }

    /// Checks an HTTP operation. `change` names it if it belongs in the log.
    pub(crate) fn permit_operation(
        &self,
        role: Role,
        set: Option<&str>,
        change: Option<&str>,
        path: &str,
    ) -> Result<(), Refusal> {
        let verdict = self.0.grant.check_role(role).and_then(|()| match set.filter(|set| !self.sees_set(set)) {
            Some(set) => Err(Refusal::new(format!(
                "{FORBIDDEN}: the document set {set} is not among the token's, which are {}",
                self.0.sets
            ))),
            None => Ok(()),
        });
        self.record(change, [None, set, Some(path)], verdict)
    }

    /// The line comes before the change, so that no crash leaves a change without one.
    fn record(
        &self,
        change: Option<&str>,
        [queue, set, subject]: [Option<&str>; 3],
        verdict: Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let token = self.name();
        match (change, &verdict) {
            (None, Ok(())) => {}
            (Some(command), Ok(())) => tracing::info!(token, command, queue, set, subject, "change requested"),
            (Some(command), Err(_)) => tracing::warn!(token, command, queue, set, subject, "change not permitted"),
            (None, Err(refusal)) => tracing::debug!(token, reason = refusal.as_str(), "request not permitted"),
        }
        verdict
    }
}

impl fmt::Debug for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Caller").field(&self.0.name).finish()
    }
}
