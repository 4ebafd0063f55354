//! The command on a gate that an older version has stored, and in which it still has jobs.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::Stdio,
};

use admit_testkit::{Server, manual::blocks};
use nix::{sys::stat::Mode, unistd::mkfifo};
use serde_json::{Value, json};

use crate::support::{Site, start};

fn a_run_says_why_it_waits_and_starts_when_the_old_jobs_end(site: &Site, end: impl FnOnce()) {
    let page = include_str!("../../../../CHANGELOG.md");
    let (_, text) = page.split_once("### Upgrade the stored gates").unwrap();
    let check = blocks(text, "sh")[0].replace("admit ", "").replace("vendor", "g");
    let summary = || {
        let status: Value = serde_json::from_str(&site.expect(0, &check)).unwrap();
        json!([status["format"], status["limit"], status["fair"], status["admitted"]])
    };
    for (code, words) in [(125, "limit g 1"), (125, "drain g"), (75, "run g --no-wait -- true")] {
        let text = site.expect(code, words);
        assert!(text.contains("older admit") && text.contains("pid 4242"), "{words}: {text}");
    }
    let text = site.expect(125, "evict g 11");
    assert!(text.contains("older admit") && !text.contains("--force"), "{text}");
    assert_eq!(site.expect(75, "run g -q --timeout 0.2 -- true"), "");
    site.expect(0, "key g acme");
    for wait in ["--no-wait", "--timeout 5"] {
        let text = site.expect(75, &format!("run g --weight 9 {wait} -- true"));
        assert!(text.contains("--weight 9 is above") && !text.contains("older"), "{text}");
    }

    let mut command = site.script("g --timeout 30", "echo in");
    command.stderr(Stdio::piped());
    let mut run = start(command);
    let why = BufReader::new(run.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
    assert!(why.contains("waiting for g: an older admit") && why.contains("pid 4242"), "{why}");
    assert_eq!(summary(), json!([2, 3, true, 7]));
    end();
    assert_eq!((run.line(), run.finish()), ("in".into(), Some(0)));
    assert_eq!(summary(), json!([3, 3, true, 8]));
}

/// Makes the host gate `g`. Its jobs live until the files are dropped.
fn older_host_gate(site: &Site) -> Vec<fs::File> {
    let (fixture, dir) = ("../admit-host/tests/format-2", site.path("gates/g"));
    fs::create_dir_all(&dir).unwrap();
    for file in fs::read_dir(fixture).unwrap().flatten().filter(|f| f.file_name() != "pipes") {
        fs::copy(file.path(), dir.join(file.file_name())).unwrap();
    }
    // A ticket lives for as long as its pipe is open.
    let mut pipes = Vec::new();
    for name in fs::read_to_string(format!("{fixture}/pipes")).unwrap().lines() {
        mkfifo(&dir.join(name), Mode::S_IRWXU).unwrap();
        pipes.push(fs::File::options().read(true).write(true).open(dir.join(name)).unwrap());
    }
    pipes
}

#[test]
fn a_run_on_an_older_host_gate_says_why_it_waits() {
    let site = Site::new();
    let pipes = older_host_gate(&site);
    a_run_says_why_it_waits_and_starts_when_the_old_jobs_end(&site, || drop(pipes));
}

#[test]
fn a_closed_older_gate_says_that_it_is_closed() {
    let site = Site::new();
    let (_pipes, path) = (older_host_gate(&site), site.path("gates/g/settings"));
    let settings = fs::read_to_string(&path).unwrap();
    fs::write(path, settings.replace("closed false", "closed true")).unwrap();
    let text = site.expect(75, "run g --timeout 5 -- true");
    assert!(text.contains("the gate is closed") && !text.contains("older"), "{text}");
}

#[test]
fn a_run_on_an_older_cluster_gate_says_why_it_waits() {
    let server = Server::start();
    let fixture = fs::read_to_string("../admit-redis/tests/cluster/format-2.redis").unwrap();
    for command in fixture.lines().filter(|line| !line.starts_with('#')) {
        server.run(&command.replace("\\n", "\n"));
    }
    let end_leases = || server.run("ZUNIONSTORE|admit:{g}:leases|1|admit:{g}:leases|WEIGHTS|0");
    a_run_says_why_it_waits_and_starts_when_the_old_jobs_end(&Site::on(server.url()), end_leases);
}
