//! The clerk's thread. In each round it takes what has been rendered, has more rendered, commits, and answers.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use semel_core::Digest;

use super::hopes::{self, Move};
use super::office::Office;
use super::{ClerkError, Message, Reply, Shared, Templates};
use crate::archive::ArchiveError;
use crate::record::{Number, Sums};
use crate::run::single::{Group, Order, Plan};
use crate::run::{Answer, Item, RunError, RunOptions};
use crate::{Document, lock};

/// How long a render keeps the turn and its number from others, besides twice the time that it is expected to take:
/// its own if it has come back before, and otherwise that of the last one to come back.
const HOLD: Duration = Duration::from_millis(500);
const LONGEST_HOLD: Duration = Duration::from_secs(120);

struct Ticket {
    id: u64,
    item: Item,
    options: Arc<RunOptions>,
    reply: Sender<Reply>,
    stage: Stage,
    /// The number that it is rendered with.
    hope: Option<Number>,
}

enum Stage {
    New,
    WantsLane,
    Rendering {
        order: Box<Order>,
        since: Instant,
        held_until: Instant,
    },
    Rendered(Box<Draft>),
    /// It gets its answer at the end of this round.
    Settling,
    Answered,
}

struct Draft {
    basis: Digest,
    document: Document,
    since: Instant,
    took: Duration,
}

struct Rounds<'a> {
    shared: &'a Shared,
    inbox: &'a Receiver<Message>,
    office: Office<'a>,
    /// Oldest first.
    tickets: Vec<Ticket>,
    last_took: Duration,
    is_stopping: bool,
}

/// `started` is dropped once what a crash has left is finished.
pub(super) fn serve(shared: &Shared, inbox: &Receiver<Message>, started: Sender<()>) {
    let (tickets, last_took, is_stopping) = Default::default();
    let mut rounds = Rounds { shared, inbox, office: Office::new(shared), tickets, last_took, is_stopping };
    rounds.work();
    drop(started);
    while !rounds.is_stopping {
        let wake_at = rounds.wake_at();
        rounds.receive(wake_at);
        rounds.work();
    }
    rounds.tickets.clear();
    rounds.office.hasten_proof();
    rounds.work();
}

impl Ticket {
    fn answer(&mut self, answer: Result<Answer, ClerkError>) {
        (self.stage, self.hope) = (Stage::Answered, None);
        let _ = self.reply.send(Reply::Done(answer.into()));
    }

    fn held_until(&self) -> Option<Instant> {
        match self.stage {
            Stage::Rendering { held_until, .. } => Some(held_until).filter(|&until| until > Instant::now()),
            _ => None,
        }
    }

    fn is_rendered(&self) -> bool {
        matches!(self.stage, Stage::Rendered(_))
    }
}

impl Rounds<'_> {
    fn wake_at(&mut self) -> Option<Instant> {
        match self.office.has_turn {
            true => self.tickets.iter().filter_map(Ticket::held_until).min().or(Some(Instant::now())),
            false if self.has_records_to_plan() => Some(Instant::now()),
            false => self.office.rest(),
        }
    }

    fn receive(&mut self, until: Option<Instant>) {
        let first = match until {
            Some(until) => self.inbox.recv_timeout(until.saturating_duration_since(Instant::now())).ok(),
            None => Some(self.inbox.recv().unwrap_or(Message::Stop)),
        };
        for message in first.into_iter().chain(self.inbox.try_iter()) {
            match message {
                Message::Record { id, item, options, reply } => {
                    self.tickets.push(Ticket { id, item, options, reply, stage: Stage::New, hope: None });
                }
                Message::Rendered { id, outcome } => {
                    let Some(ticket) = self.tickets.iter_mut().find(|ticket| ticket.id == id) else { continue };
                    let Stage::Rendering { order, since, .. } = &ticket.stage else { continue };
                    match *outcome {
                        Ok(document) => {
                            let draft = Draft { basis: order.basis(), document, since: *since, took: since.elapsed() };
                            self.last_took = draft.took;
                            ticket.stage = Stage::Rendered(draft.into());
                        }
                        Err(failure) => {
                            let rejection = order.rejection(failure);
                            ticket.answer(Ok(rejection));
                        }
                    }
                }
                Message::Gone { id } => self.tickets.retain(|ticket| ticket.id != id),
                Message::Stop => self.is_stopping = true,
            }
        }
    }

    fn has_lane(&self) -> bool {
        let rendering = self.tickets.iter().filter(|ticket| matches!(ticket.stage, Stage::Rendering { .. }));
        rendering.count() < self.shared.options.lanes
    }

    /// Records that race for one key go one after another, so all but the first find its document.
    fn may_begin(&self, place: usize) -> bool {
        let ticket = &self.tickets[place];
        let is_rival =
            |other: &Ticket| !matches!(other.stage, Stage::Answered) && other.item.key() == ticket.item.key();
        let is_ready =
            matches!(ticket.stage, Stage::New) || (matches!(ticket.stage, Stage::WantsLane) && self.has_lane());
        is_ready && !self.tickets[..place].iter().any(is_rival)
    }

    fn has_records_to_plan(&self) -> bool {
        self.tickets.iter().any(Ticket::is_rendered) || (0..self.tickets.len()).any(|place| self.may_begin(place))
    }

    fn work(&mut self) {
        if let Err(error) = self.take_turn() {
            self.office.fail(&error);
            let error = Arc::new(error);
            for ticket in
                self.tickets.iter_mut().filter(|it| !matches!(it.stage, Stage::Answered | Stage::Rendering { .. }))
            {
                ticket.answer(Err(ClerkError::Failed(Arc::clone(&error))));
            }
        }
    }

    fn take_turn(&mut self) -> Result<(), ArchiveError> {
        let is_fresh = !self.office.has_turn;
        if is_fresh {
            if !((self.has_records_to_plan() || self.office.is_proof_due()?) && self.office.begin_turn()?) {
                return Ok(());
            }
            self.receive(Some(Instant::now()));
        }
        // Once another waits, only what is in hand is finished.
        let admits = is_fresh || !self.office.books().0.is_wanted()?;
        let answers = self.round(admits)?;
        // The documents are issued, also if their proof has to wait.
        let proved = self.office.prove_if_due();
        answers.into_iter().for_each(|(place, answer)| self.tickets[place].answer(Ok(answer)));
        self.office.books().0.sync()?;
        proved?;
        if self.tickets.iter().all(|ticket| ticket.held_until().is_none()) { self.office.end_turn() } else { Ok(()) }
    }

    /// Returns each answer with its ticket's place.
    fn round(&mut self, admits: bool) -> Result<Vec<(usize, Answer)>, ArchiveError> {
        let shared = self.shared;
        let mut templates = lock(&shared.templates);
        templates.refresh();
        let (mut group, mut answers, mut committing) = (Group::new(shared.local()), Vec::new(), Vec::new());
        let mut rendered: Vec<_> = (0..self.tickets.len()).filter(|&it| self.tickets[it].is_rendered()).collect();
        rendered.sort_by_key(|&place| self.tickets[place].hope.as_ref().map(|number| number.n));
        if let Some(&last) = rendered.last() {
            self.office.totals = self.tickets[last].options.sums.as_ref().map(Sums::zero);
            self.office.load_balance()?;
        }
        for place in rendered {
            match self.advance(place, &mut group, &mut templates)? {
                Some(answer) => answers.push((place, answer)),
                None if matches!(self.tickets[place].stage, Stage::Settling) => committing.push(place),
                None => {}
            }
        }
        // These are rendered during the commit. Their plans are only a guess, as each is planned again afterwards.
        for place in 0..self.tickets.len() {
            if admits && self.may_begin(place) {
                let answer = self.advance(place, &mut group.sibling(), &mut templates)?;
                answers.extend(answer.map(|answer| (place, answer)));
            }
        }
        if !group.is_empty() {
            answers.extend(committing.into_iter().zip(self.office.commit(group, &mut *templates.renderer)?));
        }
        Ok(answers)
    }

    /// Plans a record, and returns its answer if that needs no commit.
    fn advance(
        &mut self,
        place: usize,
        group: &mut Group<'_>,
        templates: &mut Templates,
    ) -> Result<Option<Answer>, RunError> {
        match self.step(place, group, templates) {
            Err(RunError::Number(error)) => {
                self.tickets[place].answer(Err(ClerkError::Number(error)));
                Ok(None)
            }
            result => result,
        }
    }

    fn step(
        &mut self,
        place: usize,
        group: &mut Group<'_>,
        templates: &mut Templates,
    ) -> Result<Option<Answer>, RunError> {
        let (stage, hope) =
            (std::mem::replace(&mut self.tickets[place].stage, Stage::Settling), self.tickets[place].hope.take());
        let ((ledger, memory), ticket) = (self.office.books(), &self.tickets[place]);
        let order = match group.plan((ledger, memory), &mut *templates.renderer, (&ticket.item, &ticket.options))? {
            Plan::Answer(answer) => return Ok(Some(*answer)),
            Plan::Render(order) => *order,
        };
        let draft = if let Stage::Rendered(draft) = stage { Some(draft) } else { None };
        let took = draft.as_ref().map(|draft| draft.took);
        let draft = draft.filter(|draft| {
            let has_same_files = draft.since > templates.refreshed_at;
            draft.basis == order.basis()
                && (has_same_files || order.is_current(&draft.document, &mut *templates.renderer))
        });
        let next_move = order.series.as_ref().map(|(series, next)| {
            let live = self.tickets.iter().filter(|other| other.is_rendered() || other.held_until().is_some());
            let others = live.filter_map(|other| other.hope.as_ref()).filter(|other| other.series == series.name);
            let rendered = hope.as_ref().filter(|_| draft.is_some()).map(|number| number.n);
            (hopes::decide(*next, rendered, &others.map(|other| other.n).collect::<Vec<_>>()), series)
        });
        let number = match (next_move, draft) {
            (None | Some((Move::Commit, _)), Some(draft)) => {
                return group.add(ledger, order, draft.document).map(|()| None);
            }
            (Some((Move::Wait, _)), Some(draft)) => {
                (self.tickets[place].stage, self.tickets[place].hope) = (Stage::Rendered(draft), hope);
                return Ok(None);
            }
            (Some((Move::RenderWith(count), series)), _) => Some(series.number(count)),
            _ => None,
        };
        // A second render does not wait for a lane, as it would lose its number meanwhile.
        if took.is_none() && !self.has_lane() {
            self.tickets[place].stage = Stage::WantsLane;
            return Ok(None);
        }
        let manifest = match order.manifest(number.as_ref()) {
            Ok(manifest) => manifest,
            Err(failure) => return Ok(Some(Answer::Rejected(failure))),
        };
        let (ticket, since) = (&mut self.tickets[place], Instant::now());
        let held_until = since + (HOLD + took.unwrap_or(self.last_took) * 2).min(LONGEST_HOLD);
        let _ = ticket.reply.send(Reply::Render { manifest: manifest.into(), is_new: order.is_new() });
        (ticket.stage, ticket.hope) = (Stage::Rendering { order: order.into(), since, held_until }, number);
        Ok(None)
    }
}
