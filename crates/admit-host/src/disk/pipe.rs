//! What a ticket's named pipe is for: showing that its owner lives, and waking that owner.

use std::{io::ErrorKind, os::fd::OwnedFd};

use rustix::{fs::OFlags, io::Errno};

use super::{GateDir, Record};
use crate::{Reason, Refusal, sys::process};

/// The byte that tells a waiter to look at the gate.
const LOOK: u8 = b'+';

/// The bytes that tell a waiter why its ticket was taken away.
fn refusals() -> [(u8, Refusal); 8] {
    let new = |reason, key_limited| Refusal::new(reason, true).with_key_limited(key_limited);
    [
        (b'c', new(Reason::Closed, false)),
        (b'l', new(Reason::TooLarge, false)),
        (b'k', new(Reason::TooLarge, true)),
        (b'q', new(Reason::QueueFull, false)),
        (b'Q', new(Reason::QueueFull, true)),
        (b'r', Refusal::cost_too_large(true, false)),
        (b'R', Refusal::cost_too_large(true, true)),
        (b'm', new(Reason::CostMissing, false)),
    ]
}

pub(crate) enum Life {
    /// With a descriptor that becomes ready when the owner dies, if there is one.
    Alive(Option<OwnedFd>),
    /// The owner has died and left its files.
    Dead,
    /// Someone has taken the ticket out, and has counted it.
    Removed,
}

/// Any error but "no reader" counts as alive.
pub(crate) fn probe(dir: &GateDir, ticket: &Record<'_>) -> Life {
    match dir.open(&ticket.pipe_name(), OFlags::WRONLY) {
        Err(Errno::NXIO) if ticket.held => match dir.read(&ticket.note_name()) {
            Ok(note) => {
                process::running_job(&note).map_or(Life::Dead, |job| Life::Alive(job.pidfd))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Life::Dead,
            Err(_) => Life::Alive(None),
        },
        Err(Errno::NXIO) => Life::Dead,
        Err(Errno::NOENT) => Life::Removed,
        opened => Life::Alive(opened.ok()),
    }
}

pub(crate) fn is_alive(dir: &GateDir, ticket: &Record<'_>) -> bool {
    matches!(probe(dir, ticket), Life::Alive(_))
}

pub(crate) fn wake(dir: &GateDir, ticket: &Record<'_>) {
    send(dir, ticket, LOOK);
}

pub(crate) fn send_refusal(dir: &GateDir, ticket: &Record<'_>, refusal: Refusal) {
    let found = refusals().into_iter().find(|&(_, known)| known == refusal.with_queued(true));
    send(dir, ticket, found.map_or(LOOK, |(byte, _)| byte));
}

/// Opens both ends, so that the write cannot raise `SIGPIPE`. A full pipe is awake already.
fn send(dir: &GateDir, ticket: &Record<'_>, byte: u8) {
    let pipe = dir.open_pipe(&ticket.pipe_name());
    let _ = pipe.and_then(|pipe| rustix::io::write(pipe, &[byte]));
}

/// Empties a waiter's own pipe, and returns the refusal that it has been sent, if any.
pub(crate) fn receive(pipe: &OwnedFd) -> Option<Refusal> {
    let (mut bytes, mut refusal) = ([0; 4096], None);
    loop {
        let count = rustix::io::read(pipe, &mut bytes).unwrap_or(0);
        let found = refusals().into_iter().find(|(byte, _)| bytes[..count].contains(byte));
        refusal = found.map(|(_, found)| found).or(refusal);
        if count < bytes.len() {
            return refusal;
        }
    }
}
