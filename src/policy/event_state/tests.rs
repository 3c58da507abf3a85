use super::*;
use crate::model::{
    attempt::AttemptResult,
    catalogue::Catalogue,
    chain::{BlockNumber, ChainId},
    endpoint::Retry,
    message::MessageDetails,
};
use StoredState::*;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use strum::VariantArray;

const START: Time = Time(1_000_000_000);
const FENCE: Fence = Fence(5);
const HOLD: FinalityHold = FinalityHold {
    chain: ChainId(1),
    block_number: BlockNumber(7),
};
const RETRY: Disposition = Disposition::Retry { after: None };

/// One call of the state machine, with the guard that its callers apply.
#[derive(Clone, Copy, Debug, strum::VariantArray)]
enum Operation {
    Claim,
    ClaimWithOlderFence,
    ReleaseClaim,
    Succeed,
    SucceedWithoutReceipt,
    Fail,
    FailTerminally,
    ConfirmReceipt,
    MismatchReceipt,
    TimeOutReceipt,
    Stop,
    Resend,
    Recover,
    Hold,
    ReleaseHold,
    ExpireWindow,
    Erase,
    Withdraw,
    /// Advances the time past the retry window.
    Wait,
}

struct Subject {
    event: Event,
    policy: RetryPolicy,
    now: Time,
}

impl Subject {
    fn new(kind: EventKind) -> Self {
        let message = Message::new(
            "t".into(),
            &Catalogue::default().get_rules("t"),
            MessageDetails::default(),
        );
        let recipient = Recipient {
            tenant: TenantId(1),
            endpoint: EndpointId(1),
            config_version: ConfigVersion(1),
        };
        let retry = Retry {
            window_seconds: Some(3600.0),
            max_attempts: Some(3),
            ..Retry::default()
        };
        Self {
            event: Event::new(recipient, &message, kind, Position(1), START),
            policy: RetryPolicy::new(retry, Time::EPOCH),
            now: START,
        }
    }

    fn apply_operation(&mut self, operation: Operation) {
        self.now = self.now + Duration::from_millis(1);
        let Self { event, policy, now } = self;
        let last_attempt = event.last_attempt.unwrap_or(AttemptId::MIN);
        match operation {
            Operation::Claim => _ = event.try_claim(FENCE, *now),
            Operation::ClaimWithOlderFence => _ = event.try_claim(Fence(FENCE.0 - 1), *now),
            Operation::ReleaseClaim => event.release_claim(*now),
            Operation::Succeed => {
                self.complete_attempt(Disposition::Delivered, ReceiptState::NotRequested)
            }
            Operation::SucceedWithoutReceipt => {
                self.complete_attempt(Disposition::Delivered, ReceiptState::Awaited)
            }
            Operation::Fail => self.complete_attempt(RETRY, ReceiptState::NotRequested),
            Operation::FailTerminally => {
                self.complete_attempt(Disposition::Terminal, ReceiptState::NotRequested)
            }
            Operation::ConfirmReceipt if event.state == AwaitingReceipt => {
                event.confirm_delivery(*now)
            }
            Operation::MismatchReceipt => event.apply_receipt_mismatch(last_attempt, *now),
            Operation::TimeOutReceipt => event.apply_receipt_timeout(last_attempt, policy, *now),
            Operation::Stop => event.request_stop(*now),
            Operation::Resend => _ = event.request_resend(None, policy, *now),
            Operation::Recover if event.is_recoverable() => {
                event.recover_dead_letter(Position(now.0), *now)
            }
            Operation::Hold if event.attempt_count == 0 => event.hold_for_finality(HOLD),
            Operation::ReleaseHold if event.hold.is_some() => {
                event.release_hold(Position(now.0), *now)
            }
            Operation::ExpireWindow => event.apply_window_expiry(policy, *now),
            Operation::Erase => event.mark_erased(*now),
            Operation::Withdraw => event.mark_withdrawn(*now),
            Operation::Wait => *now = *now + Duration::from_secs(7200),
            Operation::ConfirmReceipt
            | Operation::Recover
            | Operation::Hold
            | Operation::ReleaseHold => {}
        }
    }

    fn complete_attempt(&mut self, disposition: Disposition, receipt_state: ReceiptState) {
        if self.event.claim.is_none() {
            return;
        }
        let result = if disposition == Disposition::Delivered {
            AttemptResult::Success
        } else {
            AttemptResult::HttpFailure
        };
        let outcome = DeliveryOutcome {
            disposition,
            result,
            ..DeliveryOutcome::from_success(None)
        };
        let report = AttemptReport {
            id: AttemptId::new(self.now),
            outcome: &outcome,
            receipt_state,
            is_probe: false,
            is_raw: false,
        };
        self.event.apply_attempt(&report, &self.policy, self.now);
    }
}

#[test]
fn each_sequence_of_operations_ends_in_its_state() {
    use Operation::*;
    let table: &[(&[Operation], StoredState)] = &[
        (&[Claim, Succeed], Delivered),
        (&[Claim, Fail], Queued),
        (&[Claim, FailTerminally], DeadLetter),
        (&[Claim, Fail, Claim, Fail, Claim, Fail], DeadLetter),
        (&[Claim, Wait, Fail], DeadLetter),
        (&[ExpireWindow], Queued),
        (&[Wait, ExpireWindow], DeadLetter),
        (&[Claim, SucceedWithoutReceipt], AwaitingReceipt),
        (&[Claim, SucceedWithoutReceipt, ConfirmReceipt], Delivered),
        (&[Claim, SucceedWithoutReceipt, TimeOutReceipt], Queued),
        (&[Claim, SucceedWithoutReceipt, MismatchReceipt], DeadLetter),
        (&[Stop], Stopped),
        (&[Claim, Stop], Queued),
        (&[Claim, Stop, Fail], Stopped),
        (&[Claim, Stop, Succeed], Delivered),
        (&[Claim, Stop, ReleaseClaim], Stopped),
        (&[Claim, Stop, Claim], Stopped),
        (&[Claim, FailTerminally, Stop], Stopped),
        (&[Claim, FailTerminally, Resend], Queued),
        (
            &[Claim, FailTerminally, Wait, Resend, Claim, Fail],
            DeadLetter,
        ),
        (&[Claim, FailTerminally, Wait, Recover, Claim, Fail], Queued),
        (&[Claim, Succeed, Resend, Claim, FailTerminally], Delivered),
        (&[Hold], Held),
        (&[Hold, Claim, Succeed], Held),
        (&[Hold, ReleaseHold], Queued),
        (&[Hold, Stop, ReleaseHold], Stopped),
        (&[Hold, Withdraw, ReleaseHold], Canceled),
        (&[Claim, Withdraw, Succeed], Canceled),
        (&[Erase, Resend], Expired),
        (&[Claim, Erase, Succeed], Delivered),
    ];
    for (operations, expected) in table {
        let mut subject = Subject::new(EventKind::Original);
        for operation in *operations {
            subject.apply_operation(*operation);
        }
        assert_eq!(subject.event.state, *expected, "{operations:?}");
    }
}

#[test]
fn a_claim_that_replaces_another_marks_the_event_as_possibly_delivered() {
    let mut event = Subject::new(EventKind::Original).event;
    assert!(event.try_claim(Fence(1), START));
    event.release_claim(START);
    assert!(!event.is_possibly_delivered());

    assert!(event.try_claim(Fence(1), START) && event.try_claim(Fence(2), START));
    assert!(!event.try_claim(Fence(1), START));
    event.release_claim(START);
    assert!(event.is_possibly_delivered());
}

fn check_transition(before: &Event, subject: &Subject) -> Result<(), &'static str> {
    let event = &subject.event;
    let check = |holds: bool, rule| if holds { Ok(()) } else { Err(rule) };
    check(
        event.state.is_finished() == event.finished_at.is_some(),
        "exactly the finished events have a finish time",
    )?;
    check(
        event.due_at.is_none() || event.state == Queued,
        "only a queued event backs off",
    )?;
    check(
        event.due_at <= Some(subject.policy.get_deadline(event.window_start)),
        "a retry is within the window",
    )?;
    check(
        event.state != Held || event.hold.is_some(),
        "a held event names its block",
    )?;
    check(
        !(event.is_sendable() && (event.is_erased() || event.is_withdrawn())),
        "an erased or withdrawn event is never sent",
    )?;
    check(
        event
            .flags
            .contains(before.flags - EventFlags::FINAL_ATTEMPT),
        "flags are permanent",
    )?;
    check(
        event.claim.is_none() || event.claim >= before.claim,
        "an older lease never takes a claim",
    )?;
    check(
        !matches!(before.state, Delivered | Canceled) || event.state == before.state,
        "delivered and canceled are final",
    )
}

#[test]
fn random_operations_keep_the_invariants_and_never_strand_an_event() {
    for seed in 0..5000 {
        let mut random = StdRng::seed_from_u64(seed);
        let mut subject = Subject::new(if seed % 8 == 0 {
            EventKind::Test
        } else {
            EventKind::Original
        });
        let mut operations = Vec::new();
        for _ in 0..random.random_range(1..24) {
            let operation = Operation::VARIANTS[random.random_range(0..Operation::VARIANTS.len())];
            let before = subject.event.clone();
            operations.push(operation);
            subject.apply_operation(operation);
            assert_eq!(
                check_transition(&before, &subject),
                Ok(()),
                "seed {seed}: {operations:?}"
            );
        }
        // What the chain's head, the receipt timer and the worker do without being asked.
        for operation in [
            Operation::ReleaseHold,
            Operation::TimeOutReceipt,
            Operation::Claim,
            Operation::Succeed,
        ] {
            subject.apply_operation(operation);
        }
        let is_done = subject.event.state.is_finished()
            && subject.event.requested_action == RequestedAction::None;
        assert!(
            is_done,
            "seed {seed}: {operations:?} left {:?}",
            subject.event
        );
    }
}
