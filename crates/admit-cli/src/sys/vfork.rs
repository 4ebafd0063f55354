//! Starting a program without copying this process.
//!
//! `Command` forks if any code must run before `exec`. That copies the page tables, and then both
//! processes fault on each page that they write. `posix_spawn` runs no such code.

use std::{
    env,
    ffi::{OsStr, c_char, c_int, c_void},
    io,
    os::unix::ffi::OsStrExt,
    process::Command,
    ptr,
};

use nix::{errno::Errno, libc, sys::wait::waitpid, unistd::Pid};

/// The child's stack, apart from the copy of the arguments that `execvpe` makes for a script.
const STACK_BYTES: usize = 64 << 10;

/// Starts the program of `command`, with its arguments and variables. The child first calls
/// `prepare`, and runs the program only if that succeeds.
///
/// # Safety
///
/// The child shares this process's memory until then. So `prepare` must not allocate, lock or
/// panic, and no signal may have a handler that writes to memory and returns.
pub(crate) unsafe fn spawn(
    command: &Command,
    mut prepare: impl FnMut() -> io::Result<()>,
) -> io::Result<Pid> {
    let (mut words, mut variables) = (Strings::default(), Strings::default());
    for word in [command.get_program()].into_iter().chain(command.get_args()) {
        words.push(&[word])?;
    }
    for (name, value) in env::vars_os() {
        if command.get_envs().all(|(changed, _)| changed != name) {
            variables.push(&[&name, "=".as_ref(), &value])?;
        }
    }
    for (name, value) in command.get_envs().filter_map(|(name, value)| Some((name, value?))) {
        variables.push(&[name, "=".as_ref(), value])?;
    }
    let (argv, envp) = (words.pointers(), variables.pointers());

    let mut failure = None;
    let mut run = || {
        failure = Some(prepare().err().unwrap_or_else(|| {
            // SAFETY: both lists end with null, and their strings outlive the call. nix's wrapper
            // would allocate.
            unsafe { libc::execvpe(argv[0], argv.as_ptr(), envp.as_ptr()) };
            io::Error::last_os_error()
        }));
    };
    let mut run: &mut dyn FnMut() = &mut run;
    extern "C" fn child(run: *mut c_void) -> c_int {
        // SAFETY: it is the pointer that is given to `clone` below, whose caller sleeps meanwhile.
        unsafe { (*run.cast::<&mut dyn FnMut()>())() };
        127
    }
    // It is left unwritten, so that only the pages which the child uses are ever mapped.
    let mut stack = Vec::<u128>::with_capacity(STACK_BYTES / size_of::<u128>() + argv.len());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end.map_addr(|top| top & !15);
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: `clone` has no safe wrapper. The child has a stack of its own, and this thread sleeps
    // until the child has called `exec` or ended.
    let pid = unsafe { libc::clone(child, top.cast(), flags, (&raw mut run).cast()) };
    let pid = Pid::from_raw(Errno::result(pid)?);
    let Some(failure) = failure else { return Ok(pid) };
    let _ = waitpid(pid, None);
    Err(failure)
}

/// C strings, one after another in one buffer.
#[derive(Default)]
struct Strings {
    bytes: Vec<u8>,
    starts: Vec<usize>,
}

impl Strings {
    /// Adds one string, which is the `parts` joined.
    fn push(&mut self, parts: &[&OsStr]) -> io::Result<()> {
        self.starts.push(self.bytes.len());
        for part in parts.iter().map(|part| part.as_bytes()) {
            if part.contains(&0) {
                let message = "an argument or a variable has a null byte";
                return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
            }
            self.bytes.extend_from_slice(part);
        }
        self.bytes.push(0);
        Ok(())
    }

    /// A pointer to each, and then null.
    fn pointers(&self) -> Vec<*const c_char> {
        let each = self.starts.iter().map(|&start| self.bytes[start..].as_ptr().cast());
        each.chain([ptr::null()]).collect()
    }
}
