//! Writes the Rust code of each recipe to a file that is named after its heading.

#[expect(unreachable_pub, reason = "depending on the test kit would build its dependencies twice")]
#[path = "../../testkit/src/manual.rs"]
mod manual;

use std::{env, error::Error, fs, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    let out = env::var("OUT_DIR")?;
    for page in ["../rust.md", "../service.md", "../cluster.md", "../scopes.md"] {
        println!("cargo::rerun-if-changed={page}");
        for (heading, text) in manual::sections(&fs::read_to_string(page)?) {
            let name = heading.to_lowercase().replace(' ', "_") + ".rs";
            fs::write(Path::new(&out).join(name), manual::blocks(text, "rust").concat())?;
        }
    }
    Ok(())
}
