//! A step budget for code that has none of its own.
//!
//! `jsonschema` cannot be cancelled, but it reads a payload only through our accessors. They call
//! [`charge_steps`], which unwinds to [`run_metered`] once the budget is exhausted.

use std::{cell::Cell, panic};

#[cfg(panic = "abort")]
compile_error!("schema validation is cancelled by unwinding, so it needs `panic = \"unwind\"`");

thread_local! {
    static REMAINING_STEPS: Cell<usize> = const { Cell::new(usize::MAX) };
    static REMAINING_ERROR_BYTES: Cell<usize> = const { Cell::new(usize::MAX) };
}

/// How much memory the library may spend on errors while the cause of one failure is searched for.
const MAX_ERROR_BYTES: usize = 8 << 20;

/// How many bytes can be copied, compared or hashed in one step.
const BYTES_PER_STEP: usize = 16;

pub struct BudgetExceeded;

pub fn run_metered<T>(max_steps: usize, work: impl FnOnce() -> T) -> Result<T, BudgetExceeded> {
    let outer_steps = REMAINING_STEPS.replace(max_steps);
    let outer_error_bytes = REMAINING_ERROR_BYTES.replace(MAX_ERROR_BYTES);
    // Validators are immutable, and all state of one validation is dropped by the unwinding.
    let result = panic::catch_unwind(panic::AssertUnwindSafe(work));
    REMAINING_STEPS.set(outer_steps);
    REMAINING_ERROR_BYTES.set(outer_error_bytes);
    match result {
        Ok(value) => Ok(value),
        Err(cause) if cause.is::<BudgetExceeded>() => Err(BudgetExceeded),
        Err(cause) => panic::resume_unwind(cause),
    }
}

pub fn cancel_validation() -> ! {
    // Unlike `panic!`, this does not run the panic hook, so nothing is logged.
    panic::resume_unwind(Box::new(BudgetExceeded))
}

pub fn charge_steps(steps: usize) {
    match REMAINING_STEPS.get().checked_sub(steps) {
        Some(remaining) => REMAINING_STEPS.set(remaining),
        None => cancel_validation(),
    }
}

pub fn charge_bytes(byte_count: usize) {
    charge_steps(1 + byte_count / BYTES_PER_STEP);
}

/// The error that exceeds the budget is still allowed, so the first error is reported whatever its
/// size.
pub fn charge_error(byte_count: usize) {
    let remaining = REMAINING_ERROR_BYTES.get();
    if remaining == 0 {
        cancel_validation();
    }
    REMAINING_ERROR_BYTES.set(remaining.saturating_sub(byte_count));
}
