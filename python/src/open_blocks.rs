//! Which permit a `with gate:` block must release.
//!
//! Python calls `__exit__` on the gate, with no hint of which block ends. A `with` statement enters
//! and exits from one frame, even if a generator has moved to another thread or is being collected.
//! `ExitStack` and wrappers use two frames, so their blocks are found by task or thread instead.
//! Asking for the task is slow, so code that is known to use one frame does not.

use hashbrown::HashMap;
use pyo3::prelude::*;

use crate::{
    block::Block,
    interpreter::{call, caller, package},
};

/// Further code objects just take the slow way, so that code made at run time is not kept alive.
const MAX_KNOWN_CODE: usize = 256;

/// The addresses of a frame and its code. The second tells a frame from a dead one's successor.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Frame(usize, usize);

/// Who enters or exits a block.
pub(crate) struct Caller<'py> {
    pub(crate) frame: Frame,
    code: Option<Bound<'py, PyAny>>,
}

/// The address of a task, or else of a thread or greenlet.
pub(crate) type Task = usize;

#[derive(Default)]
pub(crate) struct OpenBlocks {
    /// The innermost block of each frame.
    by_frame: HashMap<Frame, Open>,
    /// The code that has entered and exited a block from one frame, by its address.
    known_code: HashMap<usize, Py<PyAny>>,
    entered: u64,
}

struct Open {
    block: Block,
    task: Option<Task>,
    number: u64,
    outer: Option<Box<Open>>,
}

impl<'py> Caller<'py> {
    #[inline]
    pub(crate) fn current(py: Python<'py>) -> Self {
        match caller(py) {
            Some((frame, code)) => {
                Self { frame: Frame(frame, code.as_ptr().addr()), code: Some(code) }
            }
            None => Self { frame: Frame::default(), code: None },
        }
    }
}

pub(crate) fn current_task(py: Python<'_>) -> PyResult<Task> {
    call(py, &package(py).current_task, ())?.extract()
}

impl OpenBlocks {
    #[inline]
    pub(crate) fn needs_task(&self, frame: Frame) -> bool {
        !self.known_code.contains_key(&frame.1)
    }

    #[inline]
    pub(crate) fn push(&mut self, frame: Frame, task: Option<Task>, block: Block) {
        self.entered += 1;
        let open = Open { block, task, number: self.entered, outer: None };
        if let Some(outer) = self.by_frame.insert(frame, open) {
            self.by_frame.entry(frame).and_modify(|open| open.outer = Some(outer.into()));
        }
    }

    /// The innermost block that the caller's own frame has entered.
    #[inline]
    pub(crate) fn pop(&mut self, caller: &Caller<'_>) -> Option<Block> {
        let Open { block, task, outer, .. } = self.by_frame.remove(&caller.frame)?;
        if let Some(outer) = outer {
            self.by_frame.insert(caller.frame, *outer);
        }
        if let Some(code) = caller.code.as_ref().filter(|_| task.is_some())
            && self.known_code.len() < MAX_KNOWN_CODE
        {
            self.known_code.entry(caller.frame.1).or_insert_with(|| code.clone().unbind());
        }
        Some(block)
    }

    /// The newest block of `task`. If it has none, the block has been passed to it, as by
    /// `ExitStack.pop_all`, and the newest that may be such a block is taken.
    pub(crate) fn pop_of_task(&mut self, task: Task) -> Option<Block> {
        let all = self.by_frame.iter().flat_map(|(&frame, innermost)| {
            let nested = std::iter::successors(Some(innermost), |open| open.outer.as_deref());
            nested.map(move |open| (frame, open))
        });
        let rank = |open: &Open| (open.task == Some(task), open.task.is_some(), open.number);
        let (frame, found) = all.max_by_key(|(_, open)| rank(open))?;
        let number = found.number;
        let mut inner = Vec::new();
        let mut open = self.by_frame.remove(&frame)?;
        while open.number != number {
            let outer = *open.outer.take()?;
            inner.push(std::mem::replace(&mut open, outer));
        }
        let relink = |outer, open| Some(Box::new(Open { outer, ..open }));
        let rest = inner.into_iter().rev().fold(open.outer, relink);
        self.by_frame.extend(rest.map(|rest| (frame, *rest)));
        Some(open.block)
    }
}
