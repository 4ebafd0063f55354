//! Telling what this process made from what it inherited.
//!
//! An inherited gate has lost its threads, and one of them may have held its lock. An inherited
//! permit is still the parent's.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pyo3::PyResult;

/// Relaxed: it changes only while the process has one thread.
static FORKS: AtomicU64 = AtomicU64::new(0);

/// `os.register_at_fork` would not do. Python frees the objects of the other threads before it runs
/// those hooks, and a server in C, such as uWSGI, may not run them at all.
pub(crate) fn count_forks() -> PyResult<()> {
    #[cfg(unix)]
    {
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Relaxed);
        }
        // SAFETY: the handler is async-signal-safe, and Python never unloads an extension module.
        let error = unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        if error != 0 {
            return Err(std::io::Error::from_raw_os_error(error).into());
        }
    }
    Ok(())
}

/// An optional value of the process that made it. To a child it is `None`, and is never dropped.
pub(crate) struct Own<T> {
    value: Option<T>,
    forks: u64,
}

impl<T> Own<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: Some(value), forks: FORKS.load(Relaxed) }
    }

    pub(crate) fn none() -> Self {
        Self { value: None, forks: FORKS.load(Relaxed) }
    }

    pub(crate) fn is_inherited(&self) -> bool {
        self.forks != FORKS.load(Relaxed)
    }

    pub(crate) fn get(&self) -> Option<&T> {
        self.value.as_ref().filter(|_| !self.is_inherited())
    }

    pub(crate) fn get_mut(&mut self) -> Option<&mut T> {
        if self.is_inherited() { None } else { self.value.as_mut() }
    }

    pub(crate) fn take(&mut self) -> Option<T> {
        if self.is_inherited() { None } else { self.value.take() }
    }
}

impl<T> Drop for Own<T> {
    fn drop(&mut self) {
        if self.is_inherited() {
            std::mem::forget(self.value.take());
        }
    }
}
