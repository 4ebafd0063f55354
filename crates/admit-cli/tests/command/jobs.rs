//! What passes between a job and the world, through its wrapper.

use std::{
    ffi::OsStr,
    fs,
    io::Write,
    os::unix::{ffi::OsStrExt, process::ExitStatusExt},
    process::Stdio,
};

use nix::sys::signal::Signal;

use crate::support::{ADMIT, Site, Terminal, expect, start};

fn arguments_streams_and_status_pass_through(site: &Site) {
    let mut command = site.script("g -j1", r#"printf '%s|' "$@"; cat; echo err >&2; exit 42"#);
    command.args(["sh", "a b", "$HOME", "--limit", "", "--"]).arg(OsStr::from_bytes(b"\xff"));
    let pipes = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = pipes.spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"in\0").unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.stdout, b"a b|$HOME|--limit||--|\xff|in\0");
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(42), &b"err\n"[..]));

    assert!(site.expect(127, "run g -- no-such-program").contains("\"no-such-program\""));
    site.expect(126, "run g -- /etc/passwd");
    assert_eq!(site.status()["in_use"], 0);
}

/// The C library gives such a script to the shell, and copies the arguments on the child's stack.
fn a_script_that_names_no_interpreter_gets_all_of_a_long_list_of_arguments(site: &Site) {
    fs::write(site.path("text"), "echo $#").unwrap();
    // A file that this process had written could be busy, if another test had forked meanwhile.
    expect(0, site.command("install").arg(site.path("text")).arg(site.path("count")));
    let mut command = site.admit("run g -j1 --");
    let output = command.arg(site.path("count")).args(["a"].repeat(100_000)).output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(0), &b"100000\n"[..]));
}

fn signals_are_forwarded_and_the_wrapper_dies_by_its_jobs(site: &Site) {
    let mut trapping =
        start(site.script("g -j1", "trap 'exit 7' USR1; echo; while :; do sleep 0.01; done"));
    trapping.line();
    trapping.signal(Signal::SIGUSR1);
    assert_eq!(trapping.finish(), Some(7));

    let (mut wrapper, _) = site.hold("g");
    let _input = wrapper.stdin.take();
    wrapper.signal(Signal::SIGTERM);
    assert_eq!(wrapper.wait().unwrap().signal(), Some(Signal::SIGTERM as i32));
    for signal in [9, 13, 40] {
        assert_eq!(
            site.script("g", &format!("kill -{signal} $$")).status().unwrap().signal(),
            Some(signal)
        );
    }
    assert_eq!(site.status()["in_use"], 0);

    // Signals 1 to 32. The C library has uses of its own for the next.
    let show = ["sed", "-nE", r"s/(SigIgn|SigBlk):\s*.{8}/\1 /p", "/proc/self/status"];
    let under_env = |wrapper: &[&str]| {
        expect(
            0,
            site.command("env")
                .args(["--ignore-signal=HUP,CHLD,PIPE", "--block-signal=USR2"])
                .args(wrapper)
                .args(show),
        )
    };
    assert_eq!(under_env(&[ADMIT, "run", "g", "--"]), under_env(&[]));
    assert!(under_env(&[]).contains("SigBlk 00000800"));
}

fn a_terminal_shows_the_place_in_the_queue_and_its_ctrl_c_arrives_once(site: &Site) {
    let (mut holder, _) = site.hold("g -j1");
    // The job reports each interrupt, and ends on a signal that is forwarded after any double.
    let job = "$| = 1; $SIG{INT} = sub { print 'int;' }; $SIG{TERM} = sub { print 'end;'; exit }; \
               print -t STDIN ? 'tty;' : 'pipe;'; sleep 1 while 1";
    let mut command = site.admit("run g -- perl -e");
    command.arg(job);
    let mut terminal = Terminal::run(site, command);
    terminal
        .read_until("waiting for g: place 1 of 1 in the queue, 1 of 1 in use; the gate is full");
    holder.finish();
    terminal.read_until("\r\x1b[Ktty;");
    // Stopped, the wrapper reads its copy only after the job has handled its own.
    terminal.process.stop();
    terminal.keyboard.write_all(b"\x03").unwrap();
    terminal.read_until("int;");
    terminal.process.signal(Signal::SIGTERM);
    terminal.process.signal(Signal::SIGCONT);
    assert_eq!(terminal.read_until("end;").matches("int;").count(), 1);
}

fn a_nested_run_that_could_only_wait_for_its_ancestor_fails(site: &Site) {
    let nested = |code, outer, inner| {
        expect(code, &mut site.script(outer, &format!("$ADMIT run {inner} -- true")))
    };
    assert!(
        nested(125, "one -j1", "one").contains("could only wait for its own ancestor, ticket 1")
    );
    nested(125, "one", "other -j1 -- $ADMIT run one");
    nested(0, "one", "other");
    nested(75, "one", "one --no-wait");
    nested(0, "g -j2 --per-key 1", "g");
    nested(125, "g", "g --weight 2");
    nested(125, "g --key a", "g --key a");
    nested(0, "g --key a", "g --key b");

    let mut parent = start(site.script("g", "echo; read line; $ADMIT run g -- true 2>/dev/null"));
    parent.line();
    let mut heavy = site.queue("g --weight 2", "true");
    assert_eq!((parent.finish(), heavy.finish()), (Some(125), Some(0)));
}

crate::support::in_each_scope!(
    arguments_streams_and_status_pass_through,
    a_script_that_names_no_interpreter_gets_all_of_a_long_list_of_arguments,
    signals_are_forwarded_and_the_wrapper_dies_by_its_jobs,
    a_terminal_shows_the_place_in_the_queue_and_its_ctrl_c_arrives_once,
    a_nested_run_that_could_only_wait_for_its_ancestor_fails
);
