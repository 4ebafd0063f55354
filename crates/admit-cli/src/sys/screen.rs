//! The full screen of `admit status --watch`.

use std::{
    io::{self, IsTerminal, Write, stdin, stdout},
    os::fd::AsFd,
    time::Duration,
};

use nix::{
    sys::termios::{LocalFlags, SetArg, SpecialCharacterIndices, Termios, tcgetattr, tcsetattr},
    unistd::{getpgrp, tcgetpgrp},
};

use super::signals::{Signals, end_like};

/// The terminal's alternate screen. Dropping it puts the terminal back as it was.
pub(crate) struct Screen {
    /// The keyboard's earlier settings, if keys are read.
    keyboard: Option<Termios>,
    has_drawn: bool,
    signals: Signals,
}

/// Whether this process may use the terminal, or must leave it to the shell's foreground job.
pub(crate) fn is_foreground(terminal: impl AsFd) -> bool {
    tcgetpgrp(terminal).ok().is_none_or(|group| group == getpgrp())
}

impl Screen {
    pub(crate) fn new() -> io::Result<Self> {
        let signals = Signals::fatal()?;
        let keyboard = (stdin().is_terminal() && is_foreground(stdin()))
            .then(|| tcgetattr(stdin()))
            .transpose()?;
        if let Some(mut keys) = keyboard.clone() {
            keys.local_flags -= LocalFlags::ICANON | LocalFlags::ECHO;
            keys.control_chars[SpecialCharacterIndices::VMIN as usize] = 1;
            // Ctrl-Z would leave the shell with this screen and these settings.
            keys.control_chars[SpecialCharacterIndices::VSUSP as usize] = 0;
            tcsetattr(stdin(), SetArg::TCSANOW, &keys)?;
        }
        Ok(Self { keyboard, has_drawn: false, signals })
    }

    /// Shows as much of `text` as fits, from its top.
    fn draw(&mut self, text: &str) -> io::Result<()> {
        let size = rustix::termios::tcgetwinsize(stdout())
            .ok()
            .filter(|size| size.ws_row > 0 && size.ws_col > 0);
        let (rows, columns) =
            size.map_or((24, 80), |size| (size.ws_row.into(), size.ws_col.into()));
        let (mut lines, room) = (Vec::from_iter(text.lines()), usize::max(rows, 3) - 1);
        let rest = format!("... {} more lines", (lines.len() + 1).saturating_sub(room));
        if lines.len() > room {
            lines.splice(room - 1.., [&*rest]);
        }
        lines.push(if self.keyboard.is_some() { "q quits" } else { "Ctrl-C quits" });
        let lines =
            Vec::from_iter(lines.iter().map(|line| String::from_iter(line.chars().take(columns))));
        let enter = if std::mem::replace(&mut self.has_drawn, true) { "" } else { "\x1b[?1049h" };
        // Wrapping is off while it is written, since a character may take two columns.
        write!(stdout(), "{enter}\x1b[H\x1b[J\x1b[?7l{}\x1b[?7h", lines.join("\n"))?;
        stdout().flush()
    }

    /// Shows `text` until a key comes or `time` has passed, and returns whether to go on. A fatal
    /// signal ends the process.
    pub(crate) fn show(&mut self, text: &str, time: Duration) -> io::Result<bool> {
        self.draw(text)?;
        let (input, mut keys) = (stdin(), [0; 64]);
        let has_keys = self.signals.wait(self.keyboard.as_ref().map(|_| input.as_fd()), time)?;
        if let Some(status) = self.signals.next_as_status() {
            self.restore();
            std::process::exit(end_like(status).into());
        }
        // If nothing can be read, the terminal may have hung up.
        Ok(!has_keys
            || matches!(nix::unistd::read(&input, &mut keys), Ok(1..))
                && !keys.contains(&b'q')
                && !keys.contains(&b'Q'))
    }

    fn restore(&self) {
        if self.has_drawn {
            let _ = stdout().write_all(b"\x1b[?1049l").and_then(|()| stdout().flush());
        }
        if let Some(keyboard) = &self.keyboard {
            let _ = tcsetattr(stdin(), SetArg::TCSANOW, keyboard);
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.restore();
    }
}
