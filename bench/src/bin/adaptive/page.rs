//! The page `bench/adaptive.md`, which is `template.md` with a table for each `{{part}}`.
//!
//! A full run takes many minutes, so a run replaces the rows that it measures and keeps the others.

use std::{fs, io::ErrorKind};

use admit_bench::Result;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/adaptive.md");
const END: &str = "\n<!-- end -->";

/// One part's table, while it is being measured.
pub(crate) struct Table<'a> {
    /// If there are any, only the rows whose label contains one of these words are measured.
    words: &'a [String],
    old: &'a str,
    new: String,
}

impl Table<'_> {
    /// Takes the titles of the columns, and the line under them that aligns them.
    pub(crate) fn header(&mut self, titles: &str, alignments: &str) {
        self.push(&format!("| {titles} |\n|{alignments}"));
    }

    /// Adds a row. Its label is its first cells, which no other row of the table may start with.
    pub(crate) fn row(&mut self, label: &str, cells: impl FnOnce() -> Result<String>) -> Result {
        let start = format!("| {label} |");
        if self.is_whole() || self.words.iter().any(|word| label.contains(word)) {
            self.push(&format!("{start} {} |", cells()?));
        } else if let Some(line) = self.old.lines().find(|line| line.starts_with(&start)) {
            self.new += &format!("{line}\n");
        }
        Ok(())
    }

    /// Whether every row is measured.
    pub(crate) fn is_whole(&self) -> bool {
        self.words.is_empty()
    }

    fn push(&mut self, line: &str) {
        println!("{line}");
        self.new += &format!("{line}\n");
    }
}

fn start(part: &str) -> String {
    format!("<!-- {part} -->\n\n")
}

fn table_in<'a>(page: &'a str, part: &str) -> &'a str {
    let table = page.split_once(&start(part)).and_then(|(_, rest)| rest.split_once(END));
    table.map_or("", |(table, _)| table)
}

fn read() -> Result<String> {
    match fs::read_to_string(PATH) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        page => Ok(page?),
    }
}

/// Measures one part, and writes the page again.
pub(crate) fn update(part: &str, words: &[String], measure: fn(&mut Table) -> Result) -> Result {
    let old = read()?;
    let mut table = Table { words, old: table_in(&old, part), new: String::new() };
    measure(&mut table)?;
    println!();
    // Another run may have written another part in the meantime.
    let (old, mut page) = (read()?, String::new());
    for line in include_str!("template.md").lines() {
        match line.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}")) {
            Some(name) if name == part => page += &[&start(name), &*table.new, END].concat(),
            Some(name) => page += &[&start(name), table_in(&old, name), END].concat(),
            None => page += line,
        }
        page.push('\n');
    }
    Ok(fs::write(PATH, page)?)
}
