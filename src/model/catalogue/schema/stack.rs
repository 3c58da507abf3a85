//! Gives recursive code a stack that is as deep as its input needs.

use std::{io, mem::ManuallyDrop, ops::Deref, thread};

/// What may be used of the caller's stack, which has 2 MiB.
const MAX_INLINE_STACK_BYTES: usize = 768 << 10;

/// Blocks until `work` is done. Fails if it needs a thread of its own and none can be started.
pub fn run_with_stack<T: Send>(
    stack_bytes: usize,
    work: impl FnOnce() -> T + Send,
) -> io::Result<T> {
    if stack_bytes <= MAX_INLINE_STACK_BYTES {
        return Ok(work());
    }
    thread::scope(|scope| {
        let handle = thread::Builder::new()
            .name("schema".into())
            .stack_size(stack_bytes)
            .spawn_scoped(scope, work)?;
        Ok(handle
            .join()
            .unwrap_or_else(|cause| std::panic::resume_unwind(cause)))
    })
}

/// A value whose destructor needs up to `stack_bytes` of stack.
pub struct DeepTree<T: Send> {
    value: Option<T>,
    stack_bytes: usize,
}

impl<T: Send> DeepTree<T> {
    pub fn new(value: T, stack_bytes: usize) -> Self {
        Self {
            value: Some(value),
            stack_bytes,
        }
    }
}

impl<T: Send> Deref for DeepTree<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("only `drop` takes the value")
    }
}

impl<T: Send> Drop for DeepTree<T> {
    fn drop(&mut self) {
        // If no thread can be started, leaking the value is better than overflowing this stack.
        let value = ManuallyDrop::new(self.value.take());
        _ = run_with_stack(self.stack_bytes, move || {
            drop(ManuallyDrop::into_inner(value));
        });
    }
}
