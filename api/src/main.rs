//! Prints the public items in a file of rustdoc's JSON that includes the hidden ones.
//!
//! The types that the host and cluster gates re-export are defined in the hidden `admit::__scope`,
//! so they are listed there, and the rest of that module is not.

use std::{error::Error, fs, path::PathBuf};

use serde_json::Value;

const SHARED: [&str; 7] =
    ["Drain", "Drained", "Entry", "Error", "Failure", "FailureKind", "Status"];

/// Whether a line is about an item that users can name, and a trait that they can rely on.
fn is_promised(line: &str) -> bool {
    let mut paths = line.split("admit::__scope").skip(1);
    let is_shared = |rest: &str| {
        // Other crates see the path of the private module too.
        let name = rest.split(|c: char| !c.is_alphanumeric() && c != ':').next();
        let name = name
            .and_then(|path| path.split("::").find(|part| part.starts_with(char::is_uppercase)));
        name.is_some_and(|name| SHARED.contains(&name))
    };
    let unstable = ["::Freeze ", "::UnsafeUnpin ", "::StructuralPartialEq "];
    paths.all(is_shared) && !unstable.iter().any(|name| line.contains(name))
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = PathBuf::from(std::env::args_os().nth(1).ok_or("give the path of a JSON file")?);
    let mut json: Value = serde_json::from_slice(&fs::read(&path)?)?;
    json["index"].as_object_mut().ok_or("the file has no index")?.retain(|_, item| {
        item["name"] == "__scope" || !item["attrs"].to_string().contains("doc(hidden)")
    });
    let visible = path.with_extension("visible");
    fs::write(&visible, json.to_string())?;
    let items = public_api::Builder::from_rustdoc_json(visible).omit_blanket_impls(true).build()?;
    let lines = items.items().map(ToString::to_string);
    lines.filter(|line| is_promised(line)).for_each(|line| println!("{line}"));
    Ok(())
}
