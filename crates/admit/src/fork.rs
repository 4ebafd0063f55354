//! What a [store](crate::scope::Store) needs so that it works in a child of `fork`.
//!
//! A child has a copy of its parent's memory, but only the thread that called `fork`. So a lock in
//! a static may stay locked for ever, and a background thread is gone. Keep both in a
//! [`PerProcess`].

use std::{fmt, process};

use once_cell::race::OnceBox;

/// One value for each process. A child of `fork` makes its own, and takes no lock to do so.
///
/// The child never uses or drops its parent's value. Processes are told apart by their ids, so a
/// descendant that has the same id as the last process to use the value is taken for that process.
///
/// ```
/// use std::sync::Mutex;
/// use admit::fork::PerProcess;
///
/// static OPEN_GATES: PerProcess<Mutex<Vec<String>>> = PerProcess::new();
///
/// OPEN_GATES.get().lock().unwrap().push("vendor".into());
/// assert_eq!(OPEN_GATES.get().lock().unwrap().len(), 1); // and 0 in a child
/// ```
pub struct PerProcess<T> {
    /// The values of this process's ancestors, oldest first, and then its own. Only the last
    /// counts, since the id of an earlier one may have been used again.
    next: OnceBox<Node<T>>,
}

struct Node<T> {
    pid: u32,
    value: T,
    later: PerProcess<T>,
}

impl<T> PerProcess<T> {
    /// Makes no value yet.
    pub const fn new() -> Self {
        Self { next: OnceBox::new() }
    }

    /// This process's value, which starts as the default. It costs one `getpid`.
    ///
    /// Threads that race for the first use may each make a default, and all but one are dropped.
    /// So start a thread under a lock in the value, and not in `default`.
    pub fn get(&self) -> &T
    where
        T: Default,
    {
        let (pid, mut link) = (process::id(), self);
        loop {
            let new = || Box::new(Node { pid, value: T::default(), later: Self::new() });
            let node = link.next.get_or_init(new);
            if node.pid == pid && node.later.next.get().is_none() {
                return &node.value;
            }
            link = &node.later;
        }
    }
}

impl<T> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for PerProcess<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PerProcess").finish_non_exhaustive()
    }
}

#[test]
fn an_ancestor_whose_id_is_used_again_is_passed_over() {
    let (values, pid) = (PerProcess::new(), process::id());
    let node = |pid, value| move || Box::new(Node { pid, value, later: PerProcess::new() });
    values.next.get_or_init(node(pid, 1)).later.next.get_or_init(node(pid + 1, 2));
    assert_eq!(*values.get(), 0);
}
