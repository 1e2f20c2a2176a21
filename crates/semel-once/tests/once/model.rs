//! Seeded histories of one leased operation, checked against a model that knows nothing of records or SQL.

use std::collections::HashSet;

use fastrand::Rng;
use semel_once::{Claim, Error, Failure, Lease, Operation, Resolution, claim, prune, resolve};

use crate::backends::Backend;
use crate::{HOUR, conformance, operation};

conformance!(all: leased_mode_follows_its_model);

const SEEDS: u64 = 8;
const STEPS: usize = 250;
// In hours. Each is a half short of whole steps, so that real time passing never decides a comparison.
const LEASE: u32 = 2;
const RETENTION: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Free,
    Held { by: usize, until: u32 },
    Doubted,
    Done { value: usize, until: u32 },
    Released { until: u32 },
    Declined { until: u32 },
}

struct Model {
    now: u32,
    phase: Phase,
    input: usize,
    attempt: u64,
    /// What the provider must be handed next, or `None` if it must be a key that it has never seen.
    provider_key: Option<String>,
    used_keys: HashSet<String>,
}

impl Model {
    fn expired(&self) -> bool {
        matches!(self.phase, Phase::Done { until, .. } | Phase::Released { until } | Phase::Declined { until } if until <= self.now)
    }

    fn live(&self) -> bool {
        matches!(self.phase, Phase::Held { until, .. } if until > self.now)
    }

    fn claim(&mut self, input: usize, takeover: bool, by: usize) -> String {
        match self.phase {
            _ if self.phase == Phase::Free || self.expired() => (self.input, self.provider_key) = (input, None),
            _ if input != self.input => return "mismatch".into(),
            _ if self.live() => return "in progress".into(),
            Phase::Done { value, .. } => return format!("replay {value} of attempt {}", self.attempt),
            Phase::Declined { .. } => return "failed".into(),
            Phase::Held { .. } | Phase::Doubted if !takeover => return "ambiguous".into(),
            _ => {}
        }
        self.attempt += 1;
        self.phase = Phase::Held { by, until: self.now + LEASE };
        format!("acquired attempt {}", self.attempt)
    }

    fn check_provider_key(&mut self, key: &str) {
        match self.provider_key.replace(key.to_owned()) {
            Some(expected) => assert_eq!(key, expected),
            None => assert!(self.used_keys.insert(key.to_owned()), "a provider key was used again"),
        }
    }

    /// Whether the owner of lease `by` may move the operation to `next`.
    fn owner_moves(&mut self, by: usize, next: Phase) -> bool {
        let owns = matches!(self.phase, Phase::Held { by: owner, .. } if owner == by);
        if owns {
            self.phase = next;
        }
        owns
    }

    fn operator_moves(&mut self, next: Phase) -> bool {
        if self.live() || matches!(self.phase, Phase::Free | Phase::Done { .. }) {
            return false;
        }
        if matches!((self.phase, next), (Phase::Declined { .. }, Phase::Released { .. })) {
            self.provider_key = None;
        }
        self.phase = next;
        true
    }
}

async fn leased_mode_follows_its_model(backend: impl Backend) {
    let mut answers = HashSet::new();
    for seed in 0..SEEDS {
        println!("seed {seed}");
        semel_once::forget(backend.store(), "orders", "k").await.unwrap();
        history(&backend, &mut Rng::with_seed(seed), &mut answers).await;
    }
    assert_eq!(answers.len(), 6, "the histories must meet all six decisions: {answers:?}");
}

fn variant(input: usize, takeover: bool) -> Operation {
    let operation = operation("k", &input.to_string()).with_lease(HOUR * LEASE - HOUR / 2).unwrap();
    let operation = operation.with_retention(HOUR * RETENTION - HOUR / 2).unwrap();
    if takeover { operation.with_takeover() } else { operation }
}

async fn history(backend: &impl Backend, random: &mut Rng, answers: &mut HashSet<String>) {
    let variants = [0, 1].map(|input| [false, true].map(|takeover| variant(input, takeover)));
    let mut model =
        Model { now: 0, phase: Phase::Free, input: 0, attempt: 0, provider_key: None, used_keys: HashSet::new() };
    let mut leases: Vec<Lease<'_>> = Vec::new();
    for step in 0..STEPS {
        let until = model.now + RETENTION;
        match random.u8(0..20) {
            0..8 => {
                let (input, takeover) = (usize::from(random.u8(0..5) == 0), random.u8(0..3) == 0);
                let expected = model.claim(input, takeover, leases.len());
                let operation = &variants[input][usize::from(takeover)];
                let answer = match claim::<usize, _>(backend.store(), operation).await.unwrap() {
                    Claim::Acquired(lease) => {
                        model.check_provider_key(lease.provider_key());
                        format!("acquired attempt {}", leases.push_mut(lease).attempt())
                    }
                    Claim::Replay(outcome) => format!("replay {} of attempt {}", outcome.value(), outcome.attempt()),
                    Claim::InProgress => "in progress".into(),
                    Claim::Mismatch => "mismatch".into(),
                    Claim::Failed(_) => "failed".into(),
                    Claim::Ambiguous => "ambiguous".into(),
                };
                assert_eq!(answer, expected, "step {step}");
                answers.insert(answer[..2].to_owned());
            }
            8..13 if !leases.is_empty() => {
                let by = random.usize(leases.len().saturating_sub(2)..leases.len());
                let (lease, store) = (&leases[by], backend.store());
                let (result, next) = match random.u8(0..5) {
                    0 => (lease.heartbeat(store).await, Phase::Held { by, until: model.now + LEASE }),
                    1 => (lease.complete(store, &step).await, Phase::Done { value: step, until }),
                    2 => (lease.fail(store, Failure::Retryable("")).await, Phase::Released { until }),
                    3 => (lease.fail(store, Failure::Final("")).await, Phase::Declined { until }),
                    _ => (lease.fail(store, Failure::Unknown("")).await, Phase::Doubted),
                };
                assert_eq!(accepted(result), model.owner_moves(by, next), "step {step}");
            }
            13..15 => {
                let (resolution, next) = match random.u8(0..3) {
                    0 => (Resolution::done(step.to_string().into(), "seen"), Phase::Done { value: step, until }),
                    _ => (Resolution::not_done("not seen"), Phase::Released { until }),
                };
                let result = resolve(backend.store(), "orders", "k", resolution).await;
                assert_eq!(accepted(result), model.operator_moves(next), "step {step}");
            }
            15 => {
                assert_eq!(prune(backend.store(), None).await.unwrap(), u64::from(model.expired()), "step {step}");
                if model.expired() {
                    (model.phase, model.attempt) = (Phase::Free, 0);
                }
            }
            _ => {
                let hours = random.u32(1..=3);
                model.now += hours;
                backend.advance(HOUR * hours).await;
            }
        }
    }
}

fn accepted(result: Result<(), Error>) -> bool {
    match result {
        Ok(()) => true,
        Err(Error::Stale(_) | Error::NotFound(_) | Error::Unresolvable { .. }) => false,
        Err(error) => panic!("{error}"),
    }
}
