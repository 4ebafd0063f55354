//! `admit hold`.

use std::{io::Write, os::unix::process::ExitStatusExt, process::Stdio};

use admit_testkit::Server;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{Site, Terminal, expect, in_each_scope, start, until};

in_each_scope!(
    a_permit_is_printed_and_held_until_the_input_closes,
    a_wait_is_given_up_when_the_input_closes,
    ctrl_c_on_its_own_terminal_gives_the_permit_back
);

fn a_permit_is_printed_and_held_until_the_input_closes(site: &Site) {
    let mut holder = start(site.admit(r#"hold g --slots a"b,c,d --weight 2"#));
    let mut line: Value = serde_json::from_str(&holder.line()).unwrap();
    assert_eq!(line["token"].take().is_u64(), site.redis.is_some());
    assert_eq!(line, json!({ "ticket": 1, "weight": 2, "slots": ["a\"b", "c"], "token": null }));
    site.expect(75, "run g --weight 2 --no-wait -- true");
    assert_eq!((holder.finish(), holder.line()), (Some(0), String::new()));
    assert_eq!(site.status()["in_use"], 0);
    assert!(expect(0, site.admit("hold g").stdin(Stdio::null())).contains(r#""slots":["a\"b"]"#));
}

fn a_wait_is_given_up_when_the_input_closes(site: &Site) {
    site.expect(0, "limit g 0");
    let mut waiter = start(site.admit("hold g"));
    until(|| site.status()["waiting"] == 1);
    assert_eq!((waiter.finish(), waiter.line()), (Some(75), String::new()));
    assert_eq!([&site.status()["waiting"], &site.status()["cancelled"]], [0, 1]);
    expect(75, site.admit("hold g").stdin(Stdio::null()));
}

fn ctrl_c_on_its_own_terminal_gives_the_permit_back(site: &Site) {
    let mut terminal = Terminal::run(site, site.admit("hold g -j1"));
    terminal.read_until("\n");
    terminal.keyboard.write_all(b"\x03").unwrap();
    assert_eq!(terminal.process.wait().unwrap().signal(), Some(Signal::SIGINT as i32));
    site.expect(0, "run g --no-wait -- true");
}

#[test]
fn a_lost_lease_ends_it_with_125() {
    let server = Server::start();
    let site = Site::on(server.url());
    let mut holder = start(site.admit("hold g -j1"));
    holder.line();
    site.expect(0, "evict g 1");
    until(|| holder.try_wait().unwrap().is_some());
    assert_eq!(holder.finish(), Some(125));
    site.expect(0, "run g --timeout 5 -- true");
}
