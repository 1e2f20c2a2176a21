//! What each command needs. No `match` here has a catch-all that permits, so a new command needs a line of its own.

use semel_wire::command::{
    BrokerQuery, Command, Extension, GroupAction, JobAction, JobRef, Local, NewJob, QueueAction, Read, ServiceAction,
    StepAction, StepCommand, SweepAction, Write,
};
use semel_wire::job::State;

use super::Role;

/// The queues that a command names.
#[derive(Debug, Clone, Copy)]
pub(super) enum Reach<'a> {
    /// None. It gets only what the engine finds within the scope.
    Found,
    Queue(&'a str),
    Queues(&'a [String]),
    Jobs(&'a [NewJob]),
    /// All that there are and will be.
    Everything,
}

/// What a command needs, and what the log says of it.
#[derive(Debug, Clone, Copy)]
pub struct Rule<'a> {
    pub(super) role: Role,
    pub(super) reach: Reach<'a>,
    change: Option<&'static str>,
    subject: Option<&'a str>,
}

impl<'a> Rule<'a> {
    /// The rule of a command.
    pub fn of(command: &'a Command) -> Self {
        match command {
            Command::Local(command) => local(command),
            Command::Read(command) => read(command),
            Command::Write(command) => write(command),
        }
    }

    /// The rule of an extension. One that has none here is left to an admin of all queues.
    pub fn of_extension(command: &'a Extension) -> Self {
        let admin = Self::new(Role::Admin, Reach::Found);
        match command {
            Extension::ListWebhookCalls(_) => admin,
            Extension::RetryWebhookCalls(calls) => admin.logged("RetryWebhookCalls").about(&calls.webhook),
            Extension::DeleteWebhookCalls(calls) => admin.logged("DeleteWebhookCalls").about(&calls.webhook),
            Extension::ListJobs(queue, _) => Self::new(Role::Read, Reach::Queue(queue)),
            Extension::ListExhausted(which, _) => Self::new(Role::Read, Reach::Queue(&which.queue)),
            Extension::RetryExhausted(which) => Self::new(Role::Admin, Reach::Queue(&which.queue)).logged("RetryDlq"),
            Extension::Step(command) => step(command),
            _ => Self::missing(),
        }
    }

    /// The command's name, if it destroys or reconfigures, and so belongs in the log.
    pub fn change(&self) -> Option<&'static str> {
        self.change
    }

    /// The one queue that it names, if it does.
    pub fn queue(&self) -> Option<&'a str> {
        if let Reach::Queue(queue) = self.reach { Some(queue) } else { None }
    }

    /// The job, group, schedule or webhook that it changes.
    pub fn subject(&self) -> Option<&'a str> {
        self.subject
    }

    fn new(role: Role, reach: Reach<'a>) -> Self {
        Self { role, reach, change: None, subject: None }
    }

    fn missing() -> Self {
        Self::new(Role::Admin, Reach::Everything).logged("a command without a rule")
    }

    fn logged(self, command: &'static str) -> Self {
        Self { change: Some(command), ..self }
    }

    fn about(self, subject: &'a str) -> Self {
        Self { subject: Some(subject), ..self }
    }
}

fn local(command: &Local) -> Rule<'_> {
    match command {
        Local::Auth(_) | Local::Hello | Local::Ping | Local::Unsubscribe | Local::StorageStatus => {
            Rule::new(Role::Read, Reach::Found)
        }
        Local::Subscribe { queue, .. } => Rule::new(Role::Read, Reach::Queue(queue)),
        Local::CompactMemory => Rule::new(Role::Admin, Reach::Found),
    }
}

fn read(command: &Read) -> Rule<'_> {
    let reach = match command {
        Read::Job(..) => Reach::Found,
        Read::Queue(queue, _) => Reach::Queue(queue),
        Read::Group(group, _) => Reach::Queue(&group.queue),
        Read::Broker(query) => match query {
            // A webhook's URL may hold a secret.
            BrokerQuery::Webhooks => return Rule::new(Role::Admin, Reach::Found),
            BrokerQuery::Overview(queue) | BrokerQuery::Throughput(queue, _) => {
                queue.as_deref().map_or(Reach::Found, Reach::Queue)
            }
            BrokerQuery::Queues
            | BrokerQuery::Schedule(_)
            | BrokerQuery::Schedules
            | BrokerQuery::Workers
            | BrokerQuery::Stats
            | BrokerQuery::Metrics
            | BrokerQuery::Prometheus
            | BrokerQuery::DashboardOverview
            | BrokerQuery::DashboardQueues => Reach::Found,
        },
    };
    Rule::new(Role::Read, reach)
}

fn write(command: &Write) -> Rule<'_> {
    let admin = |queue| Rule::new(Role::Admin, Reach::Queue(queue));
    match command {
        Write::Push(push) => Rule::new(Role::Produce, Reach::Jobs(&push.jobs)),
        Write::Pull(pull) => Rule::new(Role::Work, Reach::Queue(&pull.queue)),
        Write::Ack(_) | Write::AckMany(_) | Write::Fail(_) | Write::Renew(..) => Rule::new(Role::Work, Reach::Found),
        Write::WaitJob(..) => Rule::new(Role::Read, Reach::Found),
        Write::Job(claim, action) => job(claim, action),
        Write::Queue(name, action) => queue(admin(name), action),
        Write::Sweep(sweep) => admin(&sweep.queue).logged(match sweep.action {
            SweepAction::Drain => "Drain",
            SweepAction::Clean(..) => "Clean",
            SweepAction::Promote => "PromoteJobs",
            SweepAction::RetryCompleted(_) => "RetryCompleted",
            SweepAction::RetryDead(_) => "RetryDlq",
            SweepAction::PurgeDead => "PurgeDlq",
        }),
        Write::Group(group, action) => admin(&group.queue).about(&group.id).logged(match action {
            // A handler does this when the service that it calls says to slow down.
            GroupAction::Hold(_) => return Rule::new(Role::Work, Reach::Queue(&group.queue)),
            GroupAction::SetRate(Some(_)) => "SetGroupRateLimit",
            GroupAction::SetRate(None) => "RemoveGroupRateLimit",
            GroupAction::SetConcurrency(Some(_)) => "SetGroupConcurrency",
            GroupAction::SetConcurrency(None) => "RemoveGroupConcurrency",
            GroupAction::SetPaused(true) => "PauseGroup",
            GroupAction::SetPaused(false) => "ResumeGroup",
            GroupAction::Lift => "LiftGroupWait",
        }),
        Write::Service(action) => service(action),
    }
}

/// A worker may do to a job what a handler can do to the one that it runs.
fn job<'a>(claim: &'a JobRef, action: &JobAction) -> Rule<'a> {
    let [produce, work, admin] =
        [Role::Produce, Role::Work, Role::Admin].map(|role| Rule::new(role, Reach::Found).about(&claim.id));
    // Under a lease, these are a worker's daily work. Without one they are somebody's intervention.
    let edit = |command| if claim.token.is_some() { work } else { work.logged(command) };
    match action {
        JobAction::Progress(..) | JobAction::AddLog(..) => work,
        JobAction::Update(_) => edit("Update"),
        JobAction::ChangeDelay(_) => edit("ChangeDelay"),
        JobAction::MoveToDelayed(..) => edit("MoveToDelayed"),
        JobAction::MoveToWait(_) => edit("MoveToWait"),
        JobAction::MoveToWaitingChildren => edit("MoveToWaitingChildren"),
        JobAction::Discard => work.logged("Discard"),
        JobAction::ClearLogs(_) => work.logged("ClearLogs"),
        JobAction::RemoveDeduplicationKey => work.logged("RemoveJobDeduplicationKey"),
        JobAction::RemoveChildDependency => work.logged("RemoveChildDependency"),
        JobAction::RemoveUnprocessedChildren => work.logged("RemoveUnprocessedChildren"),
        // Protocol 2 clients build a flow with it.
        JobAction::UpdateParent(_) => produce,
        JobAction::Cancel => admin.logged("Cancel"),
        JobAction::ChangePriority(..) => admin.logged("ChangePriority"),
        JobAction::Promote => admin.logged("Promote"),
    }
}

fn step(command: &StepCommand) -> Rule<'_> {
    let rule = |role| Rule::new(role, Reach::Found).about(&command.job.id);
    match command.action {
        StepAction::List => rule(Role::Read),
        StepAction::Signal(_) => rule(Role::Produce),
        StepAction::Begin(..) | StepAction::End(..) => rule(Role::Work),
        // Under a lease, this is a handler that has reconciled its step.
        StepAction::Settle(_) if command.job.token.is_some() => rule(Role::Work),
        StepAction::Settle(_) => rule(Role::Admin).logged("SettleStep"),
        _ => Rule::missing(),
    }
}

fn queue<'a>(admin: Rule<'a>, action: &'a QueueAction) -> Rule<'a> {
    match action {
        QueueAction::SetPaused(true) => admin.logged("Pause"),
        QueueAction::SetPaused(false) => admin.logged("Resume"),
        QueueAction::Obliterate => admin.logged("Obliterate"),
        QueueAction::SetRate(..) => admin.logged("RateLimit"),
        QueueAction::ClearRate => admin.logged("RateLimitClear"),
        QueueAction::SetConcurrency(Some(_)) => admin.logged("SetConcurrency"),
        QueueAction::SetConcurrency(None) => admin.logged("ClearConcurrency"),
        QueueAction::SetStallConfig(_) => admin.logged("SetStallConfig"),
        QueueAction::SetDlqConfig(_) => admin.logged("SetDlqConfig"),
        QueueAction::RemoveDeduplicationKey(_) => admin.logged("RemoveDeduplicationKey"),
        QueueAction::RemoveDeadLetter(job) => admin.logged("RemoveDlqJob").about(job),
        QueueAction::RetryOne(State::Completed, job) => admin.logged("RetryCompleted").about(job),
        QueueAction::RetryOne(_, job) => admin.logged("RetryDlq").about(job),
    }
}

fn service(action: &ServiceAction) -> Rule<'_> {
    let admin = Rule::new(Role::Admin, Reach::Found);
    match action {
        // Programs put their schedules every time they start.
        ServiceAction::PutSchedule(new) => {
            Rule::new(Role::Produce, Reach::Queue(&new.job.queue)).logged("Cron").about(&new.name)
        }
        ServiceAction::DeleteSchedule(name) => admin.logged("CronDelete").about(name),
        ServiceAction::RegisterWorker(worker) => Rule::new(Role::Work, Reach::Queues(&worker.queues)),
        ServiceAction::WorkerHeartbeat(_) | ServiceAction::UnregisterWorker(_) => Rule::new(Role::Work, Reach::Found),
        ServiceAction::AddWebhook(webhook) => {
            Rule::new(Role::Admin, webhook.queue.as_deref().map_or(Reach::Everything, Reach::Queue))
                .logged("AddWebhook")
        }
        ServiceAction::RemoveWebhook(id) => admin.logged("RemoveWebhook").about(id),
        ServiceAction::SetWebhookEnabled(id, _) => admin.logged("SetWebhookEnabled").about(id),
    }
}
