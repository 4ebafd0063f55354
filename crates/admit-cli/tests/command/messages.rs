//! What the command tells a person who is new to it.

use std::{fs, io::Write};

use nix::{
    sys::termios::{LocalFlags, tcgetattr},
    unistd::{Uid, User},
};
use serde_json::json;

use crate::support::{Site, Terminal, expect};

fn a_waiter_on_a_terminal_is_told_why_it_waits(site: &Site) {
    let reason = |words: &str, reason: &str| {
        let mut terminal = Terminal::run(site, site.admit(&format!("run g {words} -- true")));
        terminal.read_until(reason);
        terminal
    };
    let _holder = site.hold("g -j3 --per-key 1 --key a");
    let _capped = reason("--key a", "1 of 3 in use; its key is at its cap of 1");
    let _heavy = reason("--weight 3", "; it needs 3 units");
    let mut light =
        reason("", "place 3 of 3 in the queue, 1 of 3 in use; a job of weight 3 is ahead");
    site.expect(0, "limit g 0");
    light.read_until("; the limit is 0");
}

fn limit_says_the_old_and_the_new_value_on_a_terminal_only(site: &Site) {
    for (words, text) in [
        ("limit g 2", "g: the new gate's limit is 2\r"),
        (
            "limit g Unlimited --per-key 1",
            "g: the limit was 2 and is now unlimited, and the cap for each key was unlimited and is now 1\r",
        ),
    ] {
        Terminal::run(site, site.admit(words)).read_until(text);
    }
    assert_eq!(site.expect(0, "limit g 3"), "");
}

fn status_has_sums_for_each_key(site: &Site) {
    let _holders =
        ["g -j4 --key a", "g --key b --weight 2", "g --key b"].map(|words| site.hold(words));
    let _waiter = site.queue("g --key a", "true");
    let text = site.expect(0, "status g");
    assert!(
        text.contains("  KEY  IN USE  WAITING\n  b    3       0\n  a    1       1\n"),
        "{text}"
    );
}

fn bash_completes_the_names_of_gates(site: &Site) {
    let _ = ["builds", "backups", "other"].map(|name| site.expect(0, &format!("limit {name} 1")));
    let script = r#"source <($ADMIT completions bash); PATH=${ADMIT%/*}:$PATH
        COMP_LINE=$0 COMP_POINT=${#0} COMP_WORDS=($0); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        _admit_with_gates admit "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
    let complete = |line: &str| expect(0, site.command("bash").args(["-c", script, line]));
    assert_eq!(complete("admit drain b"), "backups builds\n");
    assert_eq!(complete("admit run -j 2 o"), "other\n");
    assert_eq!(complete("admit run builds --wei"), "--weight\n");
    assert_eq!(complete("admit evict builds b"), "\n");
    assert_eq!(complete("admit status --dir elsewhere b"), "\n");
}

crate::support::in_each_scope!(
    a_waiter_on_a_terminal_is_told_why_it_waits,
    limit_says_the_old_and_the_new_value_on_a_terminal_only,
    status_has_sums_for_each_key,
    bash_completes_the_names_of_gates
);

#[test]
fn a_bad_value_is_named_with_its_remedy() {
    let site = Site::new();
    site.expect(0, "limit g 5");
    for (words, remedy) in [
        ("limit g +2", "it is the new value, not a change"),
        ("limit g -2", "it is the new value, not a change"),
        ("limit g 1 --per-key -1", "with no sign"),
        (
            "limit g 2.5",
            "give a whole number, 0 or more, or a size such as 512M, 1.5G or 16GB, or \"unlimited\"",
        ),
        ("limit g 99999999999999999999999", "too large"),
        ("run g --weight two -- true", "give a whole number"),
        ("run g --weight -1 -- true", "give a whole number"),
        ("run g --replicas x -- true", "give a whole number"),
        ("run g --refused-exit-code 256 -- true", "from 0 to 255"),
        ("run g --timeout -5s -- true", "give a duration"),
        ("evict g first", "the TICKET column"),
        ("limit g -j 3", "as in `admit limit builds 2`"),
        ("limit g --limit 3", "as in `admit limit builds 2`"),
        ("limit g", "admit limit [OPTIONS] <NAME> [N]"),
        ("limit g --slots 0-3", "put commas between"),
        ("limit g --slots 0 1", "put commas between"),
        ("list", "`admit status` lists the gates"),
        ("run g ls -l", "put `--` before the command"),
        ("run g -x ls", "put `--` before the command"),
    ] {
        let text = site.expect(125, words);
        assert!(
            text.contains(remedy) && !text.contains("tip") && !text.contains("digit"),
            "{text}"
        );
    }
    assert!(expect(125, site.admit("limit g --slots").arg("0 1")).contains("put commas between"));
    assert_eq!(site.status()["limit"], 5);
    assert!(expect(127, site.admit("run g --").arg("a | b")).contains("sh -c"));
}

#[test]
fn a_list_of_slots_may_have_spaces_after_its_commas_without_quotes() {
    let site = Site::new();
    for (words, slots) in [
        ("limit g --slots 0, 1", json!(["0", "1"])),
        ("limit --slots=a, b, c g", json!(["a", "b", "c"])),
        ("limit g --slots 0-3,4-7, --fair", json!(["0-3", "4-7"])),
    ] {
        site.expect(0, words);
        assert_eq!(site.status()["slots"], slots);
    }
    assert_eq!(site.expect(0, "run g -- printf %s. --slots a, b"), "--slots.a,.b.");
}

/// Neither a crontab nor a systemd unit expands the value of a variable.
#[test]
fn a_directory_that_no_shell_expanded_is_not_taken_for_a_relative_one() {
    let site = Site::new();
    let home = User::from_uid(Uid::effective()).unwrap().unwrap().dir;
    let to_root = "../".repeat(home.canonicalize().unwrap().components().count());
    let dir = format!("~/{to_root}{}", site.path("gates").display());
    site.expect(0, "limit g 7");
    assert!(expect(0, site.admit("status g").env("ADMIT_DIR", dir)).contains("0 of 7"));
    for dir in ["$HOME/gates", "~root/gates"] {
        let text = expect(125, site.admit("limit g 1").env("ADMIT_DIR", dir));
        assert!(text.contains(dir) && text.contains("give its full path"), "{text}");
    }
}

#[test]
fn a_hint_acts_on_the_same_gate_and_shows_no_password() {
    let server = admit_testkit::Server::with("requirepass s3cret");
    let (site, url) = (Site::new(), server.url().replace("//", "//:s3cret@"));
    let shown = format!("--redis '{}'", url.replace("s3cret", "***"));
    for (flag, value, shown) in
        [("--dir", "my gates", "--dir 'my gates'"), ("--redis", &url, &shown)]
    {
        for (code, words, hint) in [
            (0, "status", "run NAME --limit N"),
            (75, "run g -j0 --no-wait -- true", "limit g N"),
            (0, "limit g 0", ""),
            (75, "run g -j1 --no-wait -- true", "limit g --reset"),
            (0, "pause g", ""),
            (75, "run g --no-wait -- true", "resume g"),
            (125, "evict g 9", "status g"),
            (0, "drain g", "open g"),
            (75, "run g -- true", "open g"),
        ] {
            let text = expect(code, site.admit(flag).arg(value).args(words.split(' ')));
            assert!(
                (hint.is_empty() || text.contains(&format!("`admit {hint} {shown}")))
                    && !text.contains("s3cret"),
                "{text}"
            );
        }
    }
    assert!(!fs::exists(site.path("gates")).unwrap());
}

#[test]
fn a_watch_fits_its_terminal_and_leaves_it_as_it_was() {
    let site = Site::new();
    let gate = site.gate(20);
    let _permits = [(); 20].map(|()| gate.acquire().label("x".repeat(200)).now().unwrap());
    for (key, code) in [(b"q", Some(0)), (b"\x03", None)] {
        let mut terminal = Terminal::run(&site, site.admit("status g --watch"));
        let screen = terminal.read_until("q quits");
        let lines = Vec::from_iter(screen.lines());
        assert!(lines[0].contains("20 of 20") && lines[6].contains("18 more lines"), "{lines:?}");
        assert!(lines.len() == 8 && lines[2].len() == 80, "{lines:?}");
        terminal.keyboard.write_all(key).unwrap();
        terminal.read_until("\x1b[?1049l");
        assert_eq!(terminal.process.finish(), code);
        assert!(
            tcgetattr(&terminal.keyboard)
                .unwrap()
                .local_flags
                .contains(LocalFlags::ICANON | LocalFlags::ECHO)
        );
    }
}
