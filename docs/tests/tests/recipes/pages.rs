//! The manual's links, and the tests that its promises name.

use std::{
    fs,
    path::{Path, PathBuf},
};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// The files under `dir` that have one of the `extensions`, apart from what a build has left.
fn files(dir: &Path, extensions: &[&str]) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        let (path, name) = (entry.path(), entry.file_name().into_string().unwrap());
        if name.starts_with('.') || ["target", "node_modules", "template.md"].contains(&&*name) {
            continue;
        } else if entry.file_type().unwrap().is_dir() {
            found.extend(files(&path, extensions));
        } else if extensions.iter().any(|extension| name.ends_with(extension)) {
            found.push(path);
        }
    }
    found
}

/// The text of a page outside its code blocks.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

fn has_anchor(page: &Path, anchor: &str) -> bool {
    prose(page).lines().filter(|line| line.starts_with('#')).any(|heading| {
        let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && c != '-', "") == anchor
    })
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let (mut count, mut broken) = (0, Vec::new());
    for page in files(Path::new(ROOT), &[".md"]) {
        for link in prose(&page).split("](").skip(1).map(|rest| rest.split(')').next().unwrap()) {
            if link.starts_with("https://") || link.starts_with("crate::") {
                continue;
            }
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !target.exists() || !(anchor.is_empty() || has_anchor(&target, anchor)) {
                broken.push(format!("{}: {link}", page.display()));
            }
            count += 1;
        }
    }
    assert!(count > 100 && broken.is_empty(), "of {count} links: {broken:#?}");
}

#[test]
fn every_promise_and_exception_names_tests_that_exist() {
    let sources = files(Path::new(ROOT), &[".rs", ".py"]);
    let code = String::from_iter(sources.iter().map(|path| fs::read_to_string(path).unwrap()));
    let lines = include_str!("../../../promises.md").lines().filter(|line| {
        line.starts_with("- ") || line.starts_with("| ") && !line.starts_with("| more can run")
    });
    let mut count = 0;
    for line in lines {
        let comment = line.split_once("<!--").and_then(|(_, rest)| rest.split_once("-->"));
        for name in comment.unwrap_or_else(|| panic!("no test is named: {line}")).0.split(',') {
            let exists = ["fn", "def"].iter().any(|word| code.contains(&format!("{word} {name}(")));
            assert!(exists, "there is no test {name}");
        }
        count += 1;
    }
    assert!(count > 30, "only {count} lines were checked");
}
