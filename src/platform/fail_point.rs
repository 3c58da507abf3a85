//! Lets a test fail one store call of the gateway that it runs.

use parking_lot::Mutex;
use std::{cell::RefCell, sync::Arc};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureTiming {
    BeforeCall,
    /// The call has taken effect, and its caller does not know.
    AfterCall,
}

pub struct FailPoint {
    pub timing: FailureTiming,
    /// How many calls succeed first.
    pub remaining_calls: usize,
}

thread_local! {
    /// Shared by the threads of one test's runtimes, and so by nothing that another test runs.
    static ARMED: RefCell<Arc<Mutex<Option<FailPoint>>>> = RefCell::default();
}

pub fn share_with_runtime(runtime: &mut tokio::runtime::Builder) {
    let armed = ARMED.with_borrow(Arc::clone);
    runtime.on_thread_start(move || ARMED.set(armed.clone()));
}

/// Returns the previous fail point, unless it has fired.
pub fn replace_fail_point(fail_point: Option<FailPoint>) -> Option<FailPoint> {
    ARMED.with_borrow(|armed| std::mem::replace(&mut *armed.lock(), fail_point))
}

/// Counts a call, and returns whether it must fail.
pub fn should_fail(timing: FailureTiming) -> bool {
    ARMED.with_borrow(|armed| {
        let mut armed = armed.lock();
        match &mut *armed {
            Some(fail_point) if fail_point.timing != timing => false,
            Some(FailPoint {
                remaining_calls: remaining_calls @ 1..,
                ..
            }) => {
                *remaining_calls -= 1;
                false
            }
            _ => armed.take().is_some(),
        }
    })
}
